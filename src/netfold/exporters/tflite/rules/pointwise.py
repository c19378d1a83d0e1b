"""Elementwise ops that have a kernel. The kernels broadcast their operands themselves."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from netfold import ops
from netfold.exporters.tflite.builder import BuiltinBuilder
from netfold.exporters.tflite.rules.fusions import CLAMPS
from netfold.ir import DType, Value, dtypes
from netfold.ops.builder import broadcast_shapes
from netfold.ops.constants import compact_constant, unbroadcast
from netfold.passes.patterns import Div, Max, Min, Sqrt, number, x
from netfold.rewrite import Apply, Outcome, decline, rule

_SAME_NAMES = ("exp", "log", "sqrt", "floor", "ceil", "round", "sin", "cos", "tanh", "neg", "abs", "sign")
FUNCTIONS = {
    **{name: name.upper() for name in (*_SAME_NAMES, "add", "sub", "mul", "div", "pow", "equal", "less", "less_equal")},
    "sigmoid": "LOGISTIC",
    "mod": "FLOOR_MOD",
    "max": "MAXIMUM",
    "min": "MINIMUM",
    "xor": "BITWISE_XOR",
    "select": "SELECT_V2",
    "not": "LOGICAL_NOT",
    "and": "LOGICAL_AND",
    "or": "LOGICAL_OR",
}


def broadcasting(b: BuiltinBuilder, kind: str, operands: Sequence[Value], dtype: DType) -> Value:
    """The operands have one shape, which some reach by a broadcast that the kernel can do instead."""
    compact = [unbroadcast(operand) for operand in operands]
    shape = broadcast_shapes(*(each.shape for each in compact))
    roles = [tuple(each.shape[axis] == size for each in compact) for axis, size in enumerate(shape)]
    grouping = b.grouping(kind, roles)
    if len(grouping.runs) > b.runtime.most_axes(kind):
        compact, shape = list(operands), operands[0].shape
        grouping = b.grouping(kind, [None] * len(shape))
    merged = [b.reshape(each, grouping.of(each.shape)) for each in compact]
    if any(compact_constant(each) is None for each in merged):
        merged = [_without_leading_ones(b, each) for each in merged]
    return b.broadcast(b.reshape(b.builtin(kind, merged, grouping.of(shape), dtype), shape), operands[0].shape)


def _without_leading_ones(b: BuiltinBuilder, x: Value) -> Value:
    """Delegates know a constant as one for each channel only in this form."""
    array = compact_constant(x)
    is_row = array is not None and array.ndim > 1 and array.size == array.shape[-1]
    return b.reshape(x, x.shape[-1:]) if is_row else x


@rule(Apply(ops.Pointwise).bind("op"))
def pointwise(b: BuiltinBuilder, root: Value, op: ops.Pointwise) -> Outcome:
    if op.function not in FUNCTIONS:
        return decline("there is no such kernel")
    kind = FUNCTIONS[op.function]
    b.require(kind, root.operands[-1].dtype)
    if op.function == "mod" and dtypes.is_integer(root.dtype):
        return broadcasting(b, kind, [root.operands[0], safe_divisor(b, root.operands[1])], root.dtype)
    return broadcasting(b, kind, root.operands, root.dtype)


@rule(Min(x, number(math.inf)) | Max(x, number(-math.inf)), priority=1)
def drop_open_limit(b: BuiltinBuilder, x: Value) -> Outcome:
    """What is left of a one-sided clip. XNNPACK removes it too, but then loses track of the dynamic sizes."""
    return x


def safe_divisor(b: BuiltinBuilder, y: Value) -> Value:
    """1 for 0 and -1, by which a kernel fails or may trap, and which leave the same remainder."""
    return b.select(b.pointwise("or", b.pointwise("equal", y, 0), b.pointwise("equal", y, -1)), 1, y)


@rule(Div(number(1), Sqrt(x)), priority=1)
def reciprocal_root(b: BuiltinBuilder, root: Value, x: Value) -> Outcome:
    return b.builtin("RSQRT", [x], root.shape)


@rule(Apply(ops.Activation).bind("op"))
def activation(b: BuiltinBuilder, root: Value, op: ops.Activation) -> Outcome:
    match op.function:
        case _ if op in CLAMPS:
            return b.builtin(CLAMPS[op], root.operands, root.shape)
        case "leaky_relu":
            return b.builtin("LEAKY_RELU", root.operands, root.shape, alpha=op.parameters[0])
        case "gelu" | "gelu_tanh":
            return b.builtin("GELU", root.operands, root.shape, approximate=op.function == "gelu_tanh")
        case "hard_swish":
            return b.builtin("HARD_SWISH", root.operands, root.shape)
        case "elu" if op.parameters == (1,):
            return b.builtin("ELU", root.operands, root.shape)
    return decline("there is no such kernel")


@rule(Apply(ops.PRelu))
def prelu(b: BuiltinBuilder, root: Value) -> Outcome:
    data, slope = (unbroadcast(operand).shape for operand in root.operands)
    if broadcast_shapes(data, slope) != data:
        return decline("the kernel repeats only the slope")
    return broadcasting(b, "PRELU", root.operands, root.dtype)


@rule(Apply(ops.Cast))
def cast(b: BuiltinBuilder, root: Value) -> Outcome:
    """What the kernel makes of NaN, and of a float beyond an integer's range, is not defined."""
    (x,) = root.operands
    if not (dtypes.is_float(x.dtype) and dtypes.is_integer(root.dtype)):
        return plain_cast(b, x, root.dtype)
    limits = np.iinfo(root.dtype)
    exact = int(np.float32(limits.max)) == limits.max
    highest = limits.max if exact else float(np.nextafter(np.float32(limits.max), np.float32(0)))
    inside = b.select(b.pointwise("equal", x, x), b.min(b.max(x, limits.min), highest), 0)
    whole = plain_cast(b, inside, root.dtype)
    if exact:
        return whole
    return b.add(whole, b.mul(b.cast(b.less(highest, x), root.dtype), limits.max - int(highest)))


def plain_cast(b: BuiltinBuilder, x: Value, dtype: DType) -> Value:
    b.require("CAST", dtype)
    return b.builtin("CAST", [x], x.shape, dtype, inDataType=x.dtype, outDataType=dtype)


@rule(Apply(ops.BitCast))
def bit_cast(b: BuiltinBuilder, root: Value) -> Outcome:
    b.require("BITCAST", root.dtype)
    return b.builtin("BITCAST", root.operands, root.shape, root.dtype)


RULES = (pointwise, drop_open_limit, reciprocal_root, activation, prelu, cast, bit_cast)
