"""Whether a trace also holds where a size is 0 or 1.

Code often asks whether a size is 1 only to take a shortcut to the same answer, and the trace then records a condition
that rules 1 out. Such a condition is lifted only for the sizes at which the source and the trace are seen to agree.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from netfold.errors import ModelError
from netfold.importers.torch.expressions import names_in, read_condition, read_size
from netfold.importers.torch.quiet import quietly
from netfold.importers.torch.tensors import resized
from netfold.importers.torch.traces import Trace, shape_environment
from netfold.ir import dims

_TOLERANCE = 1e-4


def relaxed(trace: Trace, program: Any, conditions: Sequence[str]) -> list[str]:
    """`conditions`, with those that only rule out 0 and 1 replaced by the cases that really differ."""
    used = {name for tensor in trace.recorded_inputs.values() for size in tensor.shape for name in names_in(str(size))}
    large = {name: dims.symbol(name, 2) for name in used}
    doubtful = [text for text in conditions if read_condition(text, large).decide()]
    if not doubtful:
        return list(conditions)
    hints = shape_environment(trace.program).backed_var_to_val
    example = {str(symbol): int(size) for symbol, size in hints.items() if str(symbol) in used}
    if example.keys() != used:
        return list(conditions)
    firm = [text for text in conditions if text not in doubtful]
    lifted: set[str] = set()
    excluded: list[dict[str, int]] = []
    for case in _cases(sorted(set().union(*map(names_in, doubtful))), sorted(used)):
        sizes = example | case
        broken = {text for text in conditions if not read_condition(text, sizes).decide()}
        if broken and broken.isdisjoint(firm) and not any(known.items() <= case.items() for known in excluded):
            lifted |= broken
            excluded += [] if _agrees(trace, program, sizes) else [case]
    exclusions = [" or ".join(f"{name} != {size}" for name, size in case.items()) for case in excluded]
    return [text for text in conditions if text not in lifted] + exclusions


def _cases(doubted: Sequence[str], symbols: Sequence[str]) -> list[dict[str, int]]:
    """Each doubted size alone, and then with every other size at 1, since `a == 1 and b == 1` records only `a`."""
    alone = [{name: size} for name in doubted for size in (1, 0)]
    cases = alone + [dict.fromkeys(symbols, 1) | case for case in alone]
    return [case for place, case in enumerate(cases) if case not in cases[:place]]


def _agrees(trace: Trace, program: Any, sizes: Mapping[str, int]) -> bool:
    random, tensors = torch.Generator().manual_seed(0), []
    for place, recorded in enumerate(trace.recorded_inputs.values()):
        shape = [dims.evaluate(read_size(str(size), sizes), {}) for size in recorded.shape]
        if min(shape, default=0) < 0:
            return False
        example = trace.examples[place] if trace.examples else torch.ones(shape, dtype=recorded.dtype)
        is_float = example.is_floating_point()
        tensors.append(torch.rand(shape, generator=random).to(example) if is_float else resized(example, shape))
    try:
        with quietly("it does not run"):
            expected = trace.module.run_eagerly(tensors) if trace.module else trace.run(trace.program, tensors)
            actual = trace.run(program, tensors)
    except ModelError:
        return False
    return expected.keys() == actual.keys() and all(_is_close(actual[name], expected[name]) for name in expected)


def _is_close(actual: Any, expected: Any) -> bool:
    actual, expected = torch.as_tensor(actual), torch.as_tensor(expected)
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return False
    if not expected.is_floating_point() or expected.numel() == 0:
        return bool(torch.equal(actual, expected))
    tolerance = max(_TOLERANCE, 4 * torch.finfo(expected.dtype).eps)
    scale = float(expected.nan_to_num(0, 0, 0).abs().max())
    return bool(torch.allclose(actual, expected, 0, tolerance * scale, equal_nan=True))
