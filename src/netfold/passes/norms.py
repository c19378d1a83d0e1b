"""Recognising norms and softmaxes that arrive in pieces.

Reductions keep their axes, so a statistic that reaches its operand through nothing but a broadcast is aligned with
it. A name that is bound twice stands for one op, which makes the axes of two reductions agree.
"""

from __future__ import annotations

from netfold import ops
from netfold.ir import Op, Value
from netfold.ops import GraphBuilder
from netfold.passes.numbers import array_of
from netfold.passes.patterns import (
    Add,
    Div,
    Exp,
    Log,
    Mul,
    Pow,
    ReduceMax,
    ReduceMean,
    ReduceSum,
    Relu,
    RmsNorm,
    Sqrt,
    Sub,
    constant,
    scalar,
    spread,
    x,
)
from netfold.rewrite import Outcome, Pattern, decline, rule, variable


def _over_deviation(numerator: Pattern, variance: Pattern) -> Pattern:
    """numerator / sqrt(variance + epsilon), perhaps with a gain that is multiplied into the reciprocal first."""
    safe = Add(variance, scalar("epsilon"))
    deviation = Sqrt(safe) | Pow(safe, 0.5)
    reciprocal = spread(Div(1, deviation) | Pow(safe, -0.5) | Sqrt(Div(1, safe)))
    with_gain = spread(Mul(reciprocal, constant("gain")))
    return Div(numerator, spread(deviation)) | Mul(numerator, reciprocal | with_gain)


def _normalised(b: GraphBuilder, norm: Op, x: Value, gain: Value | None) -> Value:
    return b.emit(norm, x) if gain is None else b.mul(b.emit(norm, x), gain)


_mean = ReduceMean(x).bind("mean").shared()
_centred = Sub(x, spread(_mean)).shared()
_mean_square = ReduceMean(Mul(x, x).shared()).bind("mean")


@rule(_over_deviation(x, _mean_square))
def recognise_rms_norm(b: GraphBuilder, x: Value, mean: ops.Reduce, epsilon: Value, gain: Value | None) -> Outcome:
    return _normalised(b, ops.RmsNorm(mean.axes, array_of(epsilon).item()), x, gain)


@rule(RmsNorm(_centred).bind("norm"))
def recognise_layer_norm(b: GraphBuilder, x: Value, mean: ops.Reduce, norm: ops.RmsNorm) -> Outcome:
    """A layer norm is the RMS norm of its centred operand, so this covers every spelling of that."""
    if mean.axes != norm.axes:
        return decline("the mean and the variance are over different axes")
    return b.emit(ops.LayerNorm(norm.axes, norm.epsilon), x)


_from_moments = Sub(_mean_square, Mul(_mean, _mean))


@rule(_over_deviation(_centred, Relu(_from_moments) | _from_moments))
def recognise_layer_norm_from_moments(
    b: GraphBuilder, x: Value, mean: ops.Reduce, epsilon: Value, gain: Value | None
) -> Outcome:
    """The variance as mean(x^2) - mean(x)^2, which only rounding can make negative."""
    return _normalised(b, ops.LayerNorm(mean.axes, array_of(epsilon).item()), x, gain)


# Without the shift by the maximum, exp overflows where a softmax does not, so that spelling is left alone.
_shifted = Sub(x, spread(ReduceMax(x).bind("peak"))).shared()
_total = ReduceSum(variable("powers")).bind("total")
_powers = Exp(_shifted).capture("powers")


@rule(Div(_powers, spread(_total)) | Mul(_powers, spread(Div(1, _total))))
def recognise_softmax(b: GraphBuilder, x: Value, peak: ops.Reduce, total: ops.Reduce) -> Outcome:
    if peak.axes != total.axes:
        return decline("the maximum and the sum are over different axes")
    return b.emit(ops.Softmax(total.axes), x)


@rule(Sub(_shifted, spread(Log(ReduceSum(Exp(_shifted)).bind("total")))))
def recognise_log_softmax(b: GraphBuilder, x: Value, peak: ops.Reduce, total: ops.Reduce) -> Outcome:
    if peak.axes != total.axes:
        return decline("the maximum and the sum are over different axes")
    return b.emit(ops.LogSoftmax(total.axes), x)


RULES = (
    recognise_rms_norm,
    recognise_layer_norm,
    recognise_layer_norm_from_moments,
    recognise_softmax,
    recognise_log_softmax,
)
