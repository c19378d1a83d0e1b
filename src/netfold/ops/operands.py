"""Bringing an operand into the shape or the precision that an op works in."""

from __future__ import annotations

from netfold.ir import Guard, Value, dtypes, require
from netfold.ops.builder import GraphBuilder


def placed(b: GraphBuilder, operand: Value, axis: int, x: Value) -> Value:
    """`operand`, shaped so that its first axis meets `axis` of `x` in a broadcast."""
    require(0 <= axis <= x.rank - operand.rank, f"{operand.type} does not fit {x.type} from axis {axis}")
    return one_way(b, b.reshape(operand, operand.shape + (1,) * (x.rank - axis - operand.rank)), x)


def one_way(b: GraphBuilder, operand: Value, x: Value) -> Value:
    """`operand`, checked not to enlarge `x` in a broadcast."""
    reason = f"{operand.type} must broadcast to {x.type}"
    require(operand.rank <= x.rank, reason)
    for own, size in zip(reversed(operand.shape), reversed(x.shape)):
        if size == 1:
            b.guard(Guard(own, "==", 1, reason))
    return operand


def precise(b: GraphBuilder, x: Value) -> Value:
    """float32 for a 16-bit float, so that an op of several steps rounds only once."""
    return b.cast(x, dtypes.FLOAT32) if dtypes.is_half(x.dtype) else x


def floating(b: GraphBuilder, x: Value) -> Value:
    """Like `precise`, and float64 for an integer."""
    return precise(b, x) if dtypes.is_float(x.dtype) else b.cast(x, dtypes.FLOAT64)
