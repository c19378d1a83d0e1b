"""Whether a graph's answer is steady enough for two correct runtimes to agree on it. Only `ref` is asked.

Every result that may be rounded is disturbed by some tens of float32 roundings, one way and then the other. That
crosses any tie which a runtime might cross, at a floor, a comparison or a Quantize, and shows cancellation too.
"""

from __future__ import annotations

import numpy as np

from netfold import ops
from netfold.ir import Array, Op, Value, dtypes
from netfold.ir.interpreter import evaluate_node
from netfold.verification.agreement import HALF_TOLERANCE, computes_in_halves
from netfold.verification.bisection.cases import Case
from netfold.verification.comparison import TOLERANCE, compare_outputs

_NOISE, _HALF_NOISE = 2e-6, 1e-3
_LARGEST = 1e4
_MOVES = (ops.Reshape, ops.Assume, ops.Transpose, ops.Broadcast, ops.Slice, ops.Concat, ops.Pad, ops.Gather)
_STEPPED = ("sign", "floor", "ceil", "trunc", "round")
_CHOICES = ("max", "min", "select", "relu", "clip", "max_pool", "reduce_max", "reduce_min", "top_k")
_EXACT = ("neg", "abs", *_STEPPED, *_CHOICES)
_JUMPS = (*_STEPPED, "less", "less_equal", "equal", "mod", "rem", "arg_max", "arg_min", "top_k")


def is_steady(case: Case) -> bool:
    """All floats are finite and moderate, and the disturbance moves no output by half of the tolerance."""
    floats = (array.astype(np.float64) for array in case.values.values() if dtypes.is_float(array.dtype))
    if not all((np.abs(array) < _LARGEST).all() for array in floats) or _jumps_after_quantizing(case):
        return False
    tolerance = HALF_TOLERANCE if computes_in_halves(case.graph) else TOLERANCE
    trials = (_disturbed(case, seed, sign) for seed in (0, 1) for sign in (1, -1))
    return all(each.ok for outputs in trials for each in compare_outputs(outputs, case.expected, tolerance / 2))


def _jumps_after_quantizing(case: Case) -> bool:
    """A device may be a whole step off after a Quantize, or leave the rounding out, which no comparison survives."""
    rough: set[Value] = set()
    for node in case.steps:
        if not rough.isdisjoint(node.inputs) and node.op.label in _JUMPS:
            return True
        if not rough.isdisjoint(node.inputs) or isinstance(node.op, ops.Quantize):
            rough.update(node.outputs)
    return False


def _rounds(op: Op, result: Array) -> bool:
    is_exact = isinstance(op, _MOVES) or op.label in _EXACT or (isinstance(op, ops.Cast) and result.itemsize > 2)
    return dtypes.is_float(result.dtype) and result.size > 0 and not is_exact


def _disturbed(case: Case, seed: int, sign: int) -> dict[str, Array]:
    random, values = np.random.default_rng(seed), dict(case.values)
    for node in case.steps:
        results = evaluate_node(node, [values[value] for value in node.inputs], dict(case.sizes))
        for value, result in zip(node.outputs, results):
            values[value] = result
            if _rounds(node.op, result):
                # However small its result, a sum errs by the size of its terms, and an activation by its operand's.
                size = np.abs(result.astype(np.float64))
                noise = (_HALF_NOISE if dtypes.is_half(result.dtype) else _NOISE) * (size + max(size.mean(), 0.1))
                values[value] = np.asarray(result + sign * noise * random.choice([-1, 1], result.shape), result.dtype)
    return {output.name: values[output.value] for output in case.graph.outputs}
