"""Element types in a kernel. A 16-bit float is held as the float32 of the same value."""

from __future__ import annotations

import math

import numpy as np

from netfold.ir import DType, dtypes
from netfold.lowering.operands import compute_type
from netfold.targets.gpu.kernels.code import Block, Code


def bits_type(dtype: DType) -> DType:
    return np.dtype(f"i{dtype.itemsize}")


def constant(code: Code, number: float, dtype: DType) -> Block:
    array = np.array(number, compute_type(dtype))
    value = array.item()
    if array.dtype.kind != "f":
        return code.full(int(value), array.dtype)
    if math.isfinite(value) and (value != 0 or not np.signbit(array)):
        return code.full(value, array.dtype)
    # Python has no literal for these, and Triton drops the sign of a zero.
    return code.full(array.view(bits_type(array.dtype)).item(), bits_type(array.dtype)).bits_as(array.dtype)


def from_memory(stored: Block, dtype: DType) -> Block:
    if dtype == dtypes.BOOL:
        return stored.differs(0)
    if dtype.name == "bfloat16":
        return (stored.to(dtypes.INT32) << 16).bits_as(dtypes.FLOAT32)
    return stored.to(dtypes.FLOAT32) if dtype == dtypes.FLOAT16 else stored


def to_memory(value: Block, dtype: DType) -> Block:
    if dtype == dtypes.BOOL:
        return value.to(dtypes.UINT8)
    if dtype.name == "bfloat16":  # halves go to the even neighbour
        bits = value.bits_as(dtypes.INT32)
        return value.differs(value).choose(0x7FC0, (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16).to(dtypes.INT16)
    return value.to(dtype) if dtype == dtypes.FLOAT16 else value


def rounded(value: Block, dtype: DType) -> Block:
    return from_memory(to_memory(value, dtype), dtype) if dtypes.is_half(dtype) else value


def cast(value: Block, source: DType, target: DType) -> Block:
    if target == dtypes.BOOL:
        return value if source == dtypes.BOOL else value.differs(0)
    if dtypes.is_float(source) and dtypes.is_integer(target):
        return _saturated(value, compute_type(source), target)
    if source == dtypes.FLOAT64 and target == dtypes.FLOAT16:
        return value.to(target).to(dtypes.FLOAT32)
    return rounded(value if compute_type(source) == compute_type(target) else value.to(compute_type(target)), target)


def _saturated(value: Block, source: DType, target: DType) -> Block:
    """The limit is the power of two above the highest integer, which a float holds exactly."""
    code, highest = value.code, dtypes.highest(target)
    too_high, low = value >= constant(code, float(highest + 1), source), constant(code, dtypes.lowest(target), source)
    inside = (too_high | value.differs(value)).choose(0.0, (value < low).choose(low, value))
    return too_high.choose(constant(code, highest, target), inside.to(target))
