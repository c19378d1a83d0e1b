"""Elementwise functions that are spelt with others."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from netfold.errors import UnsupportedError
from netfold.ir import DType, TensorType, Value, dtypes, require
from netfold.ops.activations import Activation
from netfold.ops.bits import BitCast
from netfold.ops.builder import GraphBuilder
from netfold.ops.composite import Composite
from netfold.ops.operands import floating, precise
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


_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805

# The functions that frameworks have beside the pointwise ones, by names that importers' tables share.
_EXACT: dict[str, Callable[..., Value]] = {
    "greater": lambda b, x, y: b.less(y, x),
    "greater_equal": lambda b, x, y: b.pointwise("less_equal", y, x),
    "not_equal": lambda b, x, y: b.pointwise("not", b.pointwise("equal", x, y)),
    "is_nan": is_nan,
    "is_inf": lambda b, x: b.pointwise("equal", b.pointwise("abs", x), math.inf),
    "is_finite": lambda b, x: b.less(b.pointwise("abs", x), math.inf),
    "reciprocal": lambda b, x: b.div(1, x),
    "square": lambda b, x: b.mul(x, x),
    "squared_difference": lambda b, x, y: b.mul(b.sub(x, y), b.sub(x, y)),
    "clamped_shift_left": lambda b, x, y: b.pointwise("shift_left", x, b.min(b.max(y, 0), 8 * x.dtype.itemsize - 1)),
    "clamped_shift_right": lambda b, x, y: b.pointwise("shift_right", x, b.min(b.max(y, 0), 8 * x.dtype.itemsize - 1)),
}
# These take several steps, so a 16-bit float is widened for them.
_ROUNDED: dict[str, Callable[..., Value]] = {
    "rsqrt": lambda b, x: b.div(1, b.pointwise("sqrt", x)),
    "log2": lambda b, x: b.mul(b.pointwise("log", x), 1 / math.log(2)),
    "log10": lambda b, x: b.mul(b.pointwise("log", x), 1 / math.log(10)),
    "exp2": lambda b, x: b.pointwise("pow", 2, x),
    "erfc": lambda b, x: b.sub(1, b.pointwise("erf", x)),
    "softsign": lambda b, x: b.div(x, b.add(b.pointwise("abs", x), 1)),
    "selu": lambda b, x: b.mul(b.emit(Activation("elu", (_SELU_ALPHA,)), x), _SELU_SCALE),
    "atan2": atan2,
}


def apply(b: GraphBuilder, function: str, *operands: Value) -> Value:
    """A pointwise function, or one that is spelt in those."""
    if function in _ROUNDED:
        return b.cast(_ROUNDED[function](b, *(precise(b, x) for x in operands)), operands[0].dtype)
    return _EXACT[function](b, *operands) if function in _EXACT else b.pointwise(function, *operands)


def swish(b: GraphBuilder, x: Value, alpha: float) -> Value:
    if alpha == 1:
        return b.emit(Activation("silu"), x)
    return b.cast(b.mul(precise(b, x), b.pointwise("sigmoid", b.mul(precise(b, x), alpha))), x.dtype)


def bit_cast(b: GraphBuilder, x: Value, dtype: DType) -> Value:
    if dtype.itemsize != x.dtype.itemsize:
        raise UnsupportedError(f"netfold cannot view {x.dtype.name} as {dtype.name}: they differ in width")
    return x if dtype == x.dtype else b.emit(BitCast(dtype), x)
