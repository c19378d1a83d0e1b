"""Elementwise maths, logic, comparisons and casts."""

from __future__ import annotations

import math
from functools import partial, reduce

from onnx import TensorProto

from netfold.importers.onnx.layer import Layer
from netfold.importers.onnx.table import converts
from netfold.importers.onnx.tensors import element_type
from netfold.ir import Value, dtypes
from netfold.ops import Assume, Broadcast, GraphBuilder, Pointwise, Reshape, formulas
from netfold.ops.constants import scalar_constant
from netfold.ops.formulas import atan2
from netfold.ops.operands import floating, placed, precise
from netfold.passes.patterns import Add, Div, Select, Sub, pointwise
from netfold.rewrite import variable
from netfold.rewrite.patterns import Match

_SAME_NAME = (
    *("Abs", "Neg", "Sign", "Ceil", "Floor", "Round", "Exp", "Expm1", "Log", "Log1p", "Sqrt", "Erf", "Sigmoid", "Not"),
    *("Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Tanh", "Asinh", "Acosh", "Atanh"),
)
_UNARY = {name: name.lower() for name in _SAME_NAME}
_UNARY |= {"BitwiseNot": "not", "Reciprocal": "reciprocal", "IsNaN": "is_nan", "Softsign": "softsign"}
_BINARY = {
    **{name: name.lower() for name in ("Add", "Sub", "Mul", "Div", "And", "Or", "Xor", "Equal", "Less", "Greater")},
    **{"Bitwise" + name: name.lower() for name in ("And", "Or", "Xor")},
    "LessOrEqual": "less_equal",
    "GreaterOrEqual": "greater_equal",
}
_VARIADIC = {"Sum": "add", "Min": "min", "Max": "max"}

# PyTorch writes atan2 so, having no op for it. Taken literally, that gives -pi for (0, -1) and NaN for (0, 0).
_acute = pointwise("atan")(Div(variable("y"), variable("x"))).capture("acute")
_ATAN2 = Select(variable("is_left"), Select(variable("is_up"), Add(_acute, math.pi), Sub(_acute, math.pi)), _acute)


def _aligned(b: GraphBuilder, layer: Layer, left: Value, right: Value) -> Value:
    """Before opset 7, `axis` says where the right operand meets the left one."""
    axis = layer.attribute("axis")
    if axis is None or not layer.attribute("broadcast"):
        return right
    return b.reshape(right, ()) if right.type.size == 1 else placed(b, right, axis + left.rank * (axis < 0), left)


@converts(*_UNARY)
def unary(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    return formulas.apply(b, _UNARY[layer.op_type], x)


@converts(*_BINARY)
def binary(b: GraphBuilder, layer: Layer, left: Value, right: Value) -> Value:
    return formulas.apply(b, _BINARY[layer.op_type], left, _aligned(b, layer, left, right))


@converts(*_VARIADIC)
def variadic(b: GraphBuilder, layer: Layer, *operands: Value) -> Value:
    return reduce(partial(b.pointwise, _VARIADIC[layer.op_type]), operands)


@converts("Mean")
def mean(b: GraphBuilder, layer: Layer, *operands: Value) -> Value:
    total = reduce(b.add, (precise(b, operand) for operand in operands))
    return b.cast(b.div(total, len(operands)), operands[0].dtype)


@converts("Pow")
def power(b: GraphBuilder, layer: Layer, base: Value, exponent: Value) -> Value:
    """The result has the type of the base, whatever that of the exponent."""
    exponent = _aligned(b, layer, base, exponent)
    if base.dtype == exponent.dtype or (dtypes.is_integer(base.dtype) and dtypes.is_integer(exponent.dtype)):
        return b.pointwise("pow", base, b.cast(exponent, base.dtype))
    wide = b.cast(base, dtypes.FLOAT64) if exponent.dtype == dtypes.FLOAT64 else floating(b, base)
    return b.cast(b.pointwise("pow", wide, b.cast(exponent, wide.dtype)), base.dtype)


@converts("Mod")
def modulo(b: GraphBuilder, layer: Layer, left: Value, right: Value) -> Value:
    return b.pointwise("rem" if layer.attribute("fmod") else "mod", left, right)


@converts("BitShift")
def shift(b: GraphBuilder, layer: Layer, x: Value, count: Value) -> Value:
    return b.pointwise("shift_" + layer.choice("direction", "LEFT", "RIGHT").lower(), x, count)


@converts("Where")
def where(b: GraphBuilder, layer: Layer, condition: Value, chosen: Value, otherwise: Value) -> Value:
    result = b.select(condition, chosen, otherwise)
    for match in _ATAN2.match(result, Match()):
        y, x, is_up, is_left = (match.captures[name] for name in ("y", "x", "is_up", "is_left"))
        if _tests_sign(is_up, y, 1) and _tests_sign(is_left, x, 0):
            return atan2(b, y, x)
    return result


def _tests_sign(condition: Value, x: Value, side: int) -> bool:
    """Whether it is `x < 0`, or for the side 1, `0 < x`."""
    test = _unspread(condition)
    if test.op != Pointwise("less") or scalar_constant(test.operands[1 - side]) != 0:
        return False
    return _unspread(test.operands[side]) is _unspread(x)


def _unspread(x: Value) -> Value:
    """`x` before broadcasting gave it more axes or other sizes."""
    while isinstance(x.op, Broadcast | Assume) or (
        isinstance(x.op, Reshape) and x.shape == (1,) * (x.rank - x.operands[0].rank) + x.operands[0].shape
    ):
        (x,) = x.operands
    return x


@converts("IsInf")
def is_infinite(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    positive, negative = layer.attribute("detect_positive"), layer.attribute("detect_negative")
    if not (positive or negative):
        return b.full(x.shape, False, dtypes.BOOL)
    magnitude = b.pointwise("abs", x) if positive and negative else x
    return b.pointwise("equal", magnitude, math.inf if positive else -math.inf)


@converts("Cast")
def cast(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    target = layer.attribute("to")
    code = TensorProto.DataType.Value(target) if isinstance(target, str) else target  # a name before opset 6
    return b.cast(x, element_type(code, "its result"))


@converts("CastLike")
def cast_like(b: GraphBuilder, layer: Layer, x: Value, like: Value) -> Value:
    return b.cast(x, like.dtype)


@converts("BitCast")
def bit_cast(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    return formulas.bit_cast(b, x, element_type(layer.attribute("to"), "its result"))
