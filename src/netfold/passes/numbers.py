"""What rules need to know about constants and rounding."""

from __future__ import annotations

import math

import numpy as np

from netfold import ops
from netfold.ir import Array, DType, Op, Value, dtypes
from netfold.ops.constants import compact_constant
from netfold.rewrite import Readers

_STEP_FUNCTIONS = frozenset({"floor", "ceil", "trunc", "round", "mod", "rem", "equal", "less", "less_equal"})
_LOOK_AHEAD = 3  # nodes


def array_of(value: Value) -> Array:
    """The compact array of a value that a pattern has found to be constant."""
    array = compact_constant(value)
    assert array is not None
    return array


def exact_array_of(value: Value) -> Array:
    """Like `array_of`, with floats as float64, so that arithmetic on them is rounded only once."""
    return array_of(value).astype(np.float64) if dtypes.is_float(value.dtype) else array_of(value)


def normal_range(dtype: DType) -> tuple[float, float]:
    """The magnitudes that a float type holds with full precision. bfloat16 has the exponents of float32."""
    limits = np.finfo(dtype if dtype.kind == "f" else np.float32)
    return float(limits.smallest_normal), float(limits.max)


def all_within(array: Array, low: float, high: float) -> bool:
    """Whether every magnitude is in the closed range. NaN is in none."""
    magnitudes = np.abs(array)
    return bool(((low <= magnitudes) & (magnitudes <= high)).all())


def combine_compactly(first: Array, second: Array) -> bool:
    """Whether broadcasting the two gives no more elements than one of them has."""
    return math.prod(np.broadcast_shapes(first.shape, second.shape)) <= max(first.size, second.size)


def is_step(op: Op) -> bool:
    return op.label in _STEP_FUNCTIONS or (isinstance(op, ops.Cast) and dtypes.is_integer(op.dtype))


def feeds_a_step(value: Value, readers: Readers) -> bool:
    """Whether a floor, a comparison or the like follows closely, and would turn a change of rounding into a jump.

    In float32, floor(41 / 41) is 1, but floor(41 * (1 / 41)) is 0.
    """
    values = [value]
    for _ in range(_LOOK_AHEAD):
        nodes = {node for reached in values for node in readers(reached)}
        if any(is_step(node.op) for node in nodes):
            return True
        values = [node.output for node in nodes if isinstance(node.op, ops.Elementwise | ops.Movement)]
    return False
