"""Activation functions, softmax and dropout."""

from __future__ import annotations

from netfold.errors import UnsupportedError
from netfold.importers.torch.converters.operands import (
    aten,
    axis_of,
    typed,
    with_an_axis,
)
from netfold.importers.torch.table import Call, converts
from netfold.ir import DType, Value, dtypes
from netfold.ops import (
    Activation,
    GraphBuilder,
    LogSoftmax,
    PRelu,
    Softmax,
)
from netfold.ops.builder import Operand
from netfold.ops.operands import placed, precise

# A row is the canonical function, and its parameters.
_DIRECT: dict[str, tuple[str, tuple[float, ...]]] = {
    "relu": ("relu", ()),
    "relu6": ("clip", (0.0, 6.0)),
    "silu": ("silu", ()),
    "mish": ("mish", ()),
    "hardswish": ("hard_swish", ()),
    "hardsigmoid": ("hard_sigmoid", (1 / 6, 0.5)),
}
_LINEAR_SOFTPLUS = 15  # from here on, softplus(x) rounds to x in float32

TRAINING = "it is in training mode; call .eval() on the module before it is exported"


def _scaled(b: GraphBuilder, x: Value, factor: float) -> Value:
    return x if factor == 1 else b.mul(x, factor)


@converts(*aten(*_DIRECT))
def activation(b: GraphBuilder, call: Call, x: Value) -> Value:
    return b.emit(Activation(*_DIRECT[call.op]), x)


@converts("aten.gelu")
def gelu(b: GraphBuilder, call: Call, x: Value, *, approximate: str) -> Value:
    return b.emit(Activation("gelu_tanh" if approximate == "tanh" else "gelu"), x)


@converts("aten.leaky_relu")
def leaky_relu(b: GraphBuilder, call: Call, x: Value, slope: float) -> Value:
    return b.emit(Activation("leaky_relu", (float(slope),)), x)


@converts("aten.rrelu_with_noise_functional")
def random_relu(
    b: GraphBuilder, call: Call, x: Value, noise: Value, lower: float, upper: float, training: bool
) -> tuple[Value, Value]:
    if training:
        raise UnsupportedError(TRAINING)
    return leaky_relu(b, call, x, (lower + upper) / 2), noise


@converts("aten.prelu")
def prelu(b: GraphBuilder, call: Call, x: Value, slopes: Value) -> Value:
    return b.elementwise(PRelu(), x, b.reshape(slopes, ()) if slopes.type.size == 1 else placed(b, slopes, 1, x))


@converts("aten.elu")
def elu(b: GraphBuilder, call: Call, x: Value, alpha: float, scale: float, input_scale: float) -> Value:
    """scale * x above zero, and elsewhere scale * alpha * expm1(input_scale * x)."""
    wide = x if scale == input_scale == 1 else precise(b, x)
    inner = _scaled(b, wide, input_scale)
    if input_scale > 0:
        unscaled = b.emit(Activation("elu", (float(alpha * input_scale),)), inner)
        return b.cast(_scaled(b, unscaled, scale / input_scale), x.dtype)
    return b.cast(
        _scaled(b, b.select(b.less(0, wide), wide, b.mul(b.pointwise("expm1", inner), alpha)), scale), x.dtype
    )


@converts("aten.celu")
def celu(b: GraphBuilder, call: Call, x: Value, alpha: float) -> Value:
    return elu(b, call, x, alpha, 1, 1 / alpha)


@converts("aten.softplus")
def softplus(b: GraphBuilder, call: Call, x: Value, beta: float, threshold: float) -> Value:
    wide = x if beta == 1 else precise(b, x)
    inner = _scaled(b, wide, beta)
    smooth = _scaled(b, b.emit(Activation("softplus"), inner), 1 / beta)
    if threshold < _LINEAR_SOFTPLUS or x.dtype == dtypes.FLOAT64:
        smooth = b.select(b.less(threshold, inner), wide, smooth)
    return b.cast(smooth, x.dtype)


@converts("aten.log_sigmoid")
def log_sigmoid(b: GraphBuilder, call: Call, x: Value) -> Value:
    return b.pointwise("neg", b.emit(Activation("softplus"), b.pointwise("neg", x)))


@converts("aten.clamp", "aten.hardtanh")
def clamp(b: GraphBuilder, call: Call, x: Value, low: Operand | None, high: Operand | None) -> Value:
    x = b.cast(x, call.dtype)
    lowest = dtypes.lowest(x.dtype) if low is None else low
    highest = dtypes.highest(x.dtype) if high is None else high
    if isinstance(lowest, int | float) and isinstance(highest, int | float):
        kind = float if dtypes.is_float(x.dtype) else int
        return b.emit(Activation("clip", (kind(lowest), kind(highest))), x)
    raised = x if low is None else b.max(x, typed(b, low, x.dtype))
    return raised if high is None else b.min(raised, typed(b, high, x.dtype))


@converts("aten.softshrink")
def soft_shrink(b: GraphBuilder, call: Call, x: Value, limit: float) -> Value:
    return b.sub(x, clamp(b, call, x, -limit, limit))


@converts("aten.hardshrink")
def hard_shrink(b: GraphBuilder, call: Call, x: Value, limit: float) -> Value:
    return b.select(b.pointwise("less_equal", b.pointwise("abs", x), limit), 0, x)


@converts(*aten("softmax.int", "_softmax", "log_softmax.int", "_log_softmax"))
def softmax(b: GraphBuilder, call: Call, x: Value, axis: int, widening: DType | bool | None) -> Value:
    op = (LogSoftmax if "log" in call.op else Softmax)((axis_of(x, axis),))
    return b.reshape(b.emit(op, with_an_axis(b, b.cast(x, call.dtype))), x.shape)


@converts(*aten("native_dropout", "dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout"))
def dropout(b: GraphBuilder, call: Call, x: Value, chance: float, training: bool | None) -> list[Value]:
    if training is not False and chance:
        raise UnsupportedError(TRAINING)
    return [x, b.full(x.shape, True, dtypes.BOOL)] if call.op == "native_dropout" else [x]
