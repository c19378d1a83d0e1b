"""The page of supported ops. `python -m netfold.importers.torch.coverage > docs/pytorch-ops.md` writes it."""

from __future__ import annotations

import torch

from netfold.importers.coverage import table
from netfold.importers.torch.converters import CONVERTERS

_COMPLEX = "netfold has no complex element type"
_STORAGE = "it depends on how a tensor lies in memory, which a graph does not say"

# The ops of Core ATen that have no converter, apart from the backward ones.
REFUSED = {
    "aten._fft_c2r": _COMPLEX,
    "aten._fft_r2c": _COMPLEX,
    "aten.resize_": "it may expose memory that was never written; one that shrinks is imported as as_strided",
    "aten.sym_is_contiguous": _STORAGE,
    "aten.sym_storage_offset": _STORAGE,
    "aten.sym_stride": _STORAGE,
}

# By the name of the converter, so that a note reaches all of its ops.
NOTES = {
    "adaptive_average_pool": "fixed output sizes",
    "adaptive_max_pool": "fixed output sizes",
    "as_strided": "inside an operand that has no gaps or repeats in memory",
    "attention": "no dropout",
    "average_pool": "floats only",
    "bit_cast": "types of the same width",
    "copy_sign": "NaN counts as positive",
    "distances_within": "a fixed number of rows",
    "draw": "fresh numbers in each run, whatever PyTorch's seed",
    "embedding_bag": "the first result only",
    "empty": "gives zeros",
    "interpolate": "floats only; no antialias with align_corners",
    "layers": "an LSTM with proj_size is unrolled; no packed sequences",
    "nearest": "nearest-exact on a free axis breaks ties in its first cells as PyTorch does in small pictures",
    "permutation": "a fresh order in each run, whatever PyTorch's seed",
    "slice_": "a fixed step",
}

_INTRODUCTION = """\
# PyTorch ops

netfold converts the {count} ops below. They include all of Core ATen but the backward ops and those under
[Refused](#refused). Any other op is imported through PyTorch's decomposition, and refused by name if it has none. A
name without an overload stands for all of its overloads.

Tensors may hold bool, integers of 8 to 64 bits, float16, bfloat16, float32 or float64. Where PyTorch raises an error
at run time, netfold may answer: an integer divided by 0 is 0.
Where a window of a max pool holds several NaNs, its index is that of the first.

`python -m netfold.importers.torch.coverage > docs/pytorch-ops.md` writes this page from the importer's own table.

"""


def core_overloads() -> list[str]:
    """Such as "aten.add.Tensor", for every op of Core ATen that serves inference."""
    found = []
    for name in torch._C._dispatch_get_all_op_names():
        space, _, rest = name.partition("::")
        op, _, overload = rest.partition(".")
        if space == "aten" and not op.endswith("_backward"):
            target = getattr(getattr(torch.ops.aten, op), overload or "default")
            found += [str(target)] * (torch.Tag.core in target.tags)
    return sorted(found)


def page() -> str:
    core = {name for overload in core_overloads() for name in (overload, overload.rpartition(".")[0])}
    rows = [
        (f"`{name}`", "yes" * (name in core), NOTES.get(convert.__name__, ""))
        for name, convert in CONVERTERS.items()
        if not name.startswith("python.")
    ]
    refused = table(("Op", "Reason"), ((f"`{name}`", reason) for name, reason in REFUSED.items()))
    converted = table(("Op", "Core ATen", "Limits"), rows)
    return f"{_INTRODUCTION.format(count=len(rows))}## Refused\n\n{refused}\n## Converted\n\n{converted}"


if __name__ == "__main__":
    print(page(), end="")
