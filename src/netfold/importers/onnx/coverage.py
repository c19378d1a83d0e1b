"""The page of supported ops. `python -m netfold.importers.onnx.coverage > docs/onnx-ops.md` writes it."""

from __future__ import annotations

from netfold.importers.coverage import table
from netfold.importers.onnx.converters import CONVERTERS
from netfold.importers.onnx.table import Converter

_INTRODUCTION = """\
# ONNX ops

netfold imports these {count} ops, each with the meaning of the model's own opset, and any other op that ONNX defines
by a function body of these. A model that needs more is refused with one error, which lists and counts what is lacking.
Ops that no output depends on are ignored.

Tensors may hold bool, integers of 8 to 64 bits, float16, bfloat16, float32 or float64. Weights may also be int4 or
uint4.

A *structural input* decides the shape of a result. It may be fed at run time: one compile then serves all values of
those marked *, and the others are compiled for each value. [Importing ONNX](onnx.md) has the details.

`python -m netfold.importers.onnx.coverage > docs/onnx-ops.md` writes this page from the importer's own table.

"""


def _structure(converter: Converter) -> str:
    return ", ".join(f"`{role}`{'*' * (role in converter.measured)}" for role in converter.structure)


def page() -> str:
    rows = ((name, _structure(converter), converter.limits) for name, converter in CONVERTERS.items())
    return _INTRODUCTION.format(count=len(CONVERTERS)) + table(("Op", "Structural inputs", "Limits"), rows)


if __name__ == "__main__":
    print(page(), end="")
