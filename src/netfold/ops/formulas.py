"""Elementwise functions that are spelt with others."""

from __future__ import annotations

import math
from dataclasses import dataclass

from netfold.ir import TensorType, Value, dtypes, require
from netfold.ops.builder import GraphBuilder
from netfold.ops.composite import Composite
from netfold.ops.operands import floating
from netfold.ops.pointwise import Elementwise


def is_nan(b: GraphBuilder, x: Value) -> Value:
    return b.pointwise("not", b.pointwise("equal", x, x))


def has_sign_bit(b: GraphBuilder, x: Value) -> Value:
    """True for a negative float and for -0.0, and never for NaN."""
    return b.less(b.min(x, b.div(1, x)), 0)


def floor_divide(b: GraphBuilder, x: Value, divisor: Value) -> Value:
    """Python's `//`. The quotient is one too high where the two kinds of remainder differ."""
    remainder = b.pointwise("rem", x, divisor)
    is_exact = b.pointwise("equal", remainder, b.pointwise("mod", x, divisor))
    if not dtypes.is_float(x.dtype):
        return b.sub(b.div(x, divisor), b.cast(b.pointwise("not", is_exact), x.dtype))
    whole = b.pointwise("round", b.div(b.sub(x, remainder), divisor))
    return b.select(b.pointwise("equal", divisor, 0), b.div(x, divisor), b.select(is_exact, whole, b.sub(whole, 1)))


def shrunk(b: GraphBuilder, x: Value, limit: float, bias: float) -> Value:
    """0 within `limit` of zero, and elsewhere `x` moved toward zero by `bias`."""
    wide = floating(b, x)
    above = b.select(b.less(limit, wide), b.sub(wide, bias), 0)
    return b.cast(b.select(b.less(wide, -limit), b.add(wide, bias), above), x.dtype)


@dataclass(frozen=True)
class Atan2(Composite, Elementwise):
    """The angle of the point (x, y) for the operands y and x, with C's rules for signed zeros and infinities."""

    name = "atan2"

    def infer(self, *operands: TensorType) -> TensorType:
        y, x = operands
        require(y == x and dtypes.is_float(x.dtype), "the operands must have the same float type and shape")
        return x

    def decompose(self, b: GraphBuilder, *operands: Value) -> Value:
        y, x = operands
        rise, run = b.pointwise("abs", y), b.pointwise("abs", x)
        slope = b.select(b.pointwise("equal", rise, run), b.pointwise("sign", rise), b.div(rise, run))
        acute = b.pointwise("atan", slope)
        upper = b.select(has_sign_bit(b, x), b.sub(math.pi, acute), acute)
        return b.select(has_sign_bit(b, y), b.pointwise("neg", upper), upper)


def atan2(b: GraphBuilder, y: Value, x: Value) -> Value:
    return b.elementwise(Atan2(), y, x)
