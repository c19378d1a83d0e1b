"""Arithmetic in its simplest spelling. NaN, infinity, signed zero and integers keep their meaning."""

from __future__ import annotations

import math

import numpy as np

from netfold import ops
from netfold.ir import DType, Value, dims, dtypes
from netfold.ops import GraphBuilder
from netfold.ops.constants import scalar_constant
from netfold.passes.numbers import all_within, array_of, exact_array_of, feeds_a_step, normal_range
from netfold.passes.patterns import (
    Add,
    Cast,
    Clip,
    Constructor,
    Div,
    Max,
    Min,
    Mul,
    Neg,
    Pow,
    ReduceSum,
    Relu,
    Select,
    Sub,
    anything,
    is_near,
    own_constant,
    scalar,
    x,
    y,
)
from netfold.rewrite import Outcome, Readers, decline, rule


@rule(Mul(x, 1) | Div(x, 1) | Pow(x, 1) | Neg(Neg(x).shared()), priority=1)
def drop_neutral_arithmetic(b: GraphBuilder, x: Value) -> Outcome:
    return x


@rule(Add(x, scalar("zero")))
def drop_added_zero(b: GraphBuilder, x: Value, zero: Value) -> Outcome:
    """Only -0.0 is neutral among floats, since -0.0 + 0.0 is 0.0."""
    number = array_of(zero).item()
    if number != 0 or (dtypes.is_float(x.dtype) and math.copysign(1, number) > 0):
        return decline("the constant is not the neutral zero")
    return x


@rule(Constructor((ops.Softmax, ops.LogSoftmax))(Add(x, 0).shared()).bind("softmax"))
def drop_empty_mask(b: GraphBuilder, x: Value, softmax: ops.Softmax) -> Outcome:
    """An attention mask that hides nothing is 0.0, and a softmax cannot see the sign of a zero."""
    return b.emit(softmax, x)


@rule(Sub(x, own_constant("amount")))
def subtraction_as_addition(b: GraphBuilder, x: Value, amount: Value) -> Outcome:
    """x - c is exactly x + -c, so every bias and shift is an Add, and x - 0 meets `drop_added_zero`."""
    return b.add(x, b.pointwise("neg", amount))


@rule(Div(x, own_constant("divisor")))
def division_as_multiplication(b: GraphBuilder, root: Value, readers: Readers, x: Value, divisor: Value) -> Outcome:
    if not dtypes.is_float(x.dtype):
        return decline("integers have no reciprocal")
    low, _ = normal_range(x.dtype)
    divisors = exact_array_of(divisor)
    if not all_within(divisors, low, 1 / low):
        return decline("the reciprocal is not a normal number")
    if not all_within(np.frexp(divisors)[0], 0.5, 0.5) and feeds_a_step(root, readers):
        return decline("the reciprocal is inexact, and a step function would show it")
    return b.mul(x, b.constant(1 / divisors, x.dtype))


@rule(Pow(x, 2))
def square_as_product(b: GraphBuilder, x: Value) -> Outcome:
    return b.mul(x, x)


@rule(Pow(x, 3))
def cube_as_product(b: GraphBuilder, x: Value) -> Outcome:
    return b.mul(b.mul(x, x), x)


@rule(
    Mul(ReduceSum(x).bind("total"), scalar("factor")) | Div(ReduceSum(x).bind("total"), scalar("divisor")), priority=1
)
def scaled_sum_as_mean(
    b: GraphBuilder, x: Value, total: ops.Reduce, factor: Value | None, divisor: Value | None
) -> Outcome:
    count = dims.product(x.shape[axis] for axis in total.axes)
    if not dtypes.is_float(x.dtype) or not isinstance(count, int) or count == 0:
        return decline("the sum is not over a known number of floats")
    if not (is_near(array_of(factor).item(), 1 / count) if factor else divisor and scalar_constant(divisor) == count):
        return decline("the scale is not one over the number of terms")
    return b.reduce("mean", x, total.axes)


def _clip(b: GraphBuilder, x: Value, low: float, high: float) -> Value:
    """The simplest op for min(max(x, low), high)."""
    return x if (op := _clip_op(x.dtype, low, high)) is None else b.emit(op, x)


def _clip_op(dtype: DType, low: float, high: float) -> ops.Activation | None:
    if high >= dtypes.highest(dtype):
        if low <= dtypes.lowest(dtype):
            return None
        if low == 0 and math.copysign(1, low) > 0:
            return ops.Activation("relu")
    return ops.Activation("clip", (low, high))


def clip_limits(op: ops.Activation, dtype: DType) -> tuple[float, float]:
    """The least and the greatest result of a relu or a clip."""
    low, high = op.parameters or (0.0 if dtypes.is_float(dtype) else 0, dtypes.highest(dtype))
    return min(low, high), high


@rule((Max(x, scalar("limit")) | Min(x, scalar("limit"))).bind("op"))
def limit_as_clip(b: GraphBuilder, x: Value, limit: Value, op: ops.Pointwise) -> Outcome:
    number = array_of(limit).item()
    if x.dtype == dtypes.BOOL or math.isnan(number):
        return decline("the limit is not a number")
    if op.function == "max":
        return _clip(b, x, number, dtypes.highest(x.dtype))
    return _clip(b, x, dtypes.lowest(x.dtype), number)


@rule(Clip(x).bind("clip"))
def drop_open_limits(b: GraphBuilder, x: Value, clip: ops.Activation) -> Outcome:
    if _clip_op(x.dtype, *clip.parameters) not in (None, ops.Activation("relu")):
        return decline("the clip is neither a relu nor without effect")
    return _clip(b, x, *clip.parameters)


_clipped = (Clip(x) | Relu(x)).bind("inner").shared()


@rule((Clip(_clipped) | Relu(_clipped)).bind("outer"))
def merge_clips(b: GraphBuilder, x: Value, inner: ops.Activation, outer: ops.Activation) -> Outcome:
    """The outer clip moves the limits of the inner one, even where their ranges do not meet."""
    if any(map(math.isnan, inner.parameters + outer.parameters)):
        return decline("a limit is not a number")
    low, high = clip_limits(outer, x.dtype)
    return _clip(b, x, *(min(max(limit, low), high) for limit in clip_limits(inner, x.dtype)))


def _holds_every_value(wide: DType, narrow: DType) -> bool:
    if narrow == dtypes.BOOL or narrow == wide:
        return True
    if dtypes.is_integer(wide):
        return dtypes.is_integer(narrow) and bool(np.can_cast(narrow, wide))
    return wide.kind == "f" and wide.itemsize > narrow.itemsize


@rule(Cast(Cast(x).capture("middle").shared()))
def skip_lossless_cast(b: GraphBuilder, root: Value, x: Value, middle: Value) -> Outcome:
    if not _holds_every_value(middle.dtype, x.dtype):
        return decline("the first cast loses values")
    through_float = dtypes.is_integer(x.dtype) and dtypes.is_float(middle.dtype) and dtypes.is_integer(root.dtype)
    if through_float and not _holds_every_value(root.dtype, x.dtype):
        return decline("a float saturates where an integer would wrap")
    return b.cast(x, root.dtype)


@rule(Select(scalar("condition"), x, y) | Select(anything, x, x))
def resolve_select(b: GraphBuilder, condition: Value | None, x: Value, y: Value) -> Outcome:
    return x if condition is None or scalar_constant(condition) else y


RULES = (
    drop_neutral_arithmetic,
    drop_added_zero,
    drop_empty_mask,
    subtraction_as_addition,
    division_as_multiplication,
    square_as_product,
    cube_as_product,
    scaled_sum_as_mean,
    limit_as_clip,
    drop_open_limits,
    merge_clips,
    skip_lossless_cast,
    resolve_select,
)
