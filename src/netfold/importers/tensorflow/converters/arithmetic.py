"""Elementwise arithmetic, comparisons and casts."""

from __future__ import annotations

import math
from functools import reduce

from netfold import limits
from netfold.errors import UnsupportedError
from netfold.importers.tensorflow.layer import Layer
from netfold.importers.tensorflow.table import converts
from netfold.ir import Value, dims, dtypes
from netfold.ops import (
    BitCast,
    GraphBuilder,
)
from netfold.ops.builder import broadcast_shapes
from netfold.ops.constants import size_array
from netfold.ops.formulas import atan2, floor_divide, is_nan
from netfold.ops.operands import placed, precise

_SAME_NAME = "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Expm1 Floor Log Log1p Neg Sigmoid Sign Sin"
_UNARY = {name: name.lower() for name in (*_SAME_NAME.split(), "Sinh", "Sqrt", "Tan", "Tanh")}
_UNARY |= {"Invert": "not", "LogicalNot": "not"}
_BINARY = {
    "Add": "add",
    "AddV2": "add",
    "Sub": "sub",
    "Mul": "mul",
    "Div": "div",
    "RealDiv": "div",
    "Pow": "pow",
    "FloorMod": "mod",
    "Mod": "rem",
    "TruncateMod": "rem",
    "Maximum": "max",
    "Minimum": "min",
    "LogicalAnd": "and",
    "LogicalOr": "or",
    "BitwiseAnd": "and",
    "BitwiseOr": "or",
    "BitwiseXor": "xor",
    "Equal": "equal",
    "Less": "less",
    "LessEqual": "less_equal",
}


@converts(*_UNARY)
def unary(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    return b.pointwise(_UNARY[layer.op_type], x)


@converts(*_BINARY)
def binary(b: GraphBuilder, layer: Layer, x: Value, y: Value) -> Value:
    return b.pointwise(_BINARY[layer.op_type], x, y)


@converts("Greater", "GreaterEqual")
def greater(b: GraphBuilder, layer: Layer, x: Value, y: Value) -> Value:
    return b.pointwise("less" if layer.op_type == "Greater" else "less_equal", y, x)


@converts("NotEqual")
def not_equal(b: GraphBuilder, layer: Layer, x: Value, y: Value) -> Value:
    return b.pointwise("not", b.pointwise("equal", x, y))


@converts("ApproximateEqual")
def approximate_equal(b: GraphBuilder, layer: Layer, x: Value, y: Value) -> Value:
    return b.less(b.pointwise("abs", b.sub(x, y)), layer.real("tolerance", 1e-5))


@converts("AddN")
def add_n(b: GraphBuilder, layer: Layer, first: Value, *others: Value) -> Value:
    return reduce(b.add, others, first)


@converts("Round", "Rint")
def round_(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    return x if dtypes.is_integer(x.dtype) else b.pointwise("round", x)


@converts("Square")
def square(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    return b.mul(x, x)


@converts("SquaredDifference")
def squared_difference(b: GraphBuilder, layer: Layer, x: Value, y: Value) -> Value:
    return square(b, layer, b.sub(x, y))


@converts("Reciprocal", "Inv")
def reciprocal(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    return b.div(1, x)


@converts("Rsqrt")
def rsqrt(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    return b.cast(b.div(1, b.pointwise("sqrt", precise(b, x))), x.dtype)


@converts("Erfc", limits="as 1 - erf, so float32 results below 1e-7 are 0")
def erfc(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    return b.cast(b.sub(1, b.pointwise("erf", precise(b, x))), x.dtype)


@converts("Atan2")
def angle(b: GraphBuilder, layer: Layer, y: Value, x: Value) -> Value:
    return b.cast(atan2(b, precise(b, y), precise(b, x)), x.dtype)


@converts("FloorDiv")
def floor_div(b: GraphBuilder, layer: Layer, x: Value, y: Value) -> Value:
    """For floats this is the floor of the rounded quotient, unlike Python's `//`."""
    if dtypes.is_float(x.dtype):
        return b.pointwise("floor", b.div(x, y))
    few = dims.provably_at_most(dims.product(broadcast_shapes(x.shape, y.shape)), limits.PARTS.most)
    sizes, divisors = (size_array(x), size_array(y)) if few else (None, None)
    if sizes is not None and divisors is not None and all(dims.provably_at_most(1, size) for size in divisors.flat):
        return b.sizes(sizes // divisors, x.dtype)
    return floor_divide(b, x, y)


@converts("TruncateDiv")
def truncate_div(b: GraphBuilder, layer: Layer, x: Value, y: Value) -> Value:
    return b.pointwise("trunc", b.div(x, y)) if dtypes.is_float(x.dtype) else b.div(x, y)


@converts("DivNoNan", "MulNoNan")
def zero_by_zero(b: GraphBuilder, layer: Layer, x: Value, y: Value) -> Value:
    return b.select(b.pointwise("equal", y, 0), 0, b.div(x, y) if layer.op_type == "DivNoNan" else b.mul(x, y))


@converts("Xdivy")
def x_div_y(b: GraphBuilder, layer: Layer, x: Value, y: Value) -> Value:
    return b.select(b.pointwise("equal", x, 0), 0, b.div(x, y))


@converts("Xlogy", "Xlog1py")
def x_log_y(b: GraphBuilder, layer: Layer, x: Value, y: Value) -> Value:
    logarithm = b.pointwise("log" if layer.op_type == "Xlogy" else "log1p", y)
    return b.select(b.pointwise("equal", x, 0), 0, b.mul(x, logarithm))


@converts("LeftShift", "RightShift")
def shift(b: GraphBuilder, layer: Layer, x: Value, count: Value) -> Value:
    """The count is clamped to the width of the type."""
    clamped = b.min(b.max(count, 0), 8 * x.dtype.itemsize - 1)
    return b.pointwise("shift_left" if layer.op_type == "LeftShift" else "shift_right", x, clamped)


@converts("IsNan")
def nan(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    return is_nan(b, x)


@converts("IsInf", "IsFinite")
def infinite(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    return b.pointwise("equal" if layer.op_type == "IsInf" else "less", b.pointwise("abs", x), math.inf)


@converts("CheckNumerics", "CheckNumericsV2", limits="nothing is checked")
def check_numerics(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    return x


@converts("ClipByValue")
def clip_by_value(b: GraphBuilder, layer: Layer, x: Value, low: Value, high: Value) -> Value:
    return b.max(b.min(x, high), low)


@converts("Select", "SelectV2")
def select(b: GraphBuilder, layer: Layer, condition: Value, chosen: Value, otherwise: Value) -> Value:
    """In the first version a vector of conditions chooses whole rows."""
    return b.select(placed(b, condition, 0, chosen) if layer.op_type == "Select" else condition, chosen, otherwise)


@converts("Cast", limits="no `Truncate` to a narrower float")
def cast(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    dtype = layer.dtype("DstT")
    narrows = dtypes.is_float(x.dtype) and dtypes.is_float(dtype) and dtype.itemsize < x.dtype.itemsize
    if narrows and layer.flag("Truncate"):
        raise UnsupportedError(f"it truncates to {dtype.name}, and netfold only rounds")
    return b.cast(x, dtype)


@converts("Bitcast", limits="types of the same width")
def bitcast(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    dtype = layer.dtype("type")
    if dtype.itemsize != x.dtype.itemsize:
        raise UnsupportedError(f"{x.dtype.name} and {dtype.name} differ in width")
    return x if dtype == x.dtype else b.emit(BitCast(dtype), x)
