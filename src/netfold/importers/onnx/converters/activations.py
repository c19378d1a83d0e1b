"""Activation functions, and the layers that do nothing at inference."""

from __future__ import annotations

from netfold.errors import UnsupportedError
from netfold.importers.onnx.layer import Layer
from netfold.importers.onnx.table import converts
from netfold.ir import Value, dtypes
from netfold.ops import Activation, GraphBuilder, PRelu, formulas
from netfold.ops.constants import scalar_constant
from netfold.ops.formulas import shrunk
from netfold.ops.operands import one_way, placed, precise

# A row is the canonical function, then the attributes that are its parameters.
_DIRECT = {
    "Relu": ("relu",),
    "LeakyRelu": ("leaky_relu", "alpha"),
    "Elu": ("elu", "alpha"),
    "HardSigmoid": ("hard_sigmoid", "alpha", "beta"),
    "HardSwish": ("hard_swish",),
    "Softplus": ("softplus",),
    "Mish": ("mish",),
}


@converts(*_DIRECT)
def activation(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    function, *parameters = _DIRECT[layer.op_type]
    return b.emit(Activation(function, tuple(map(layer.attribute, parameters))), x)


@converts("Gelu")
def gelu(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    return b.emit(Activation("gelu_tanh" if layer.choice("approximate", "none", "tanh") == "tanh" else "gelu"), x)


@converts("Swish")
def swish(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    return formulas.swish(b, x, layer.attribute("alpha"))


@converts("GeGLU", "SwiGLU")
def gated(b: GraphBuilder, layer: Layer, gate: Value, linear: Value) -> Value:
    return b.mul((gelu if layer.op_type == "GeGLU" else swish)(b, layer, gate), linear)


@converts("Selu")
def selu(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    unscaled = b.emit(Activation("elu", (layer.attribute("alpha"),)), precise(b, x))
    return b.cast(b.mul(unscaled, layer.attribute("gamma")), x.dtype)


@converts("Celu")
def celu(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    wide, alpha = precise(b, x), layer.attribute("alpha")
    negative = b.min(b.mul(b.pointwise("expm1", b.div(wide, alpha)), alpha), 0)
    return b.cast(b.add(b.max(wide, 0), negative), x.dtype)


@converts("ThresholdedRelu")
def thresholded_relu(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    return b.select(b.less(layer.attribute("alpha"), precise(b, x)), x, 0)


@converts("Shrink")
def shrink(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    return shrunk(b, x, layer.attribute("lambd"), layer.attribute("bias"))


@converts("PRelu")
def prelu(b: GraphBuilder, layer: Layer, x: Value, slope: Value) -> Value:
    """Before opset 7, a vector holds a slope for each channel."""
    per_channel = layer.version < 7 and slope.rank == 1 and x.rank > 1
    return b.elementwise(PRelu(), x, placed(b, slope, 1, x) if per_channel else one_way(b, slope, x))


@converts("Clip")
def clip(b: GraphBuilder, layer: Layer, x: Value, low: Value | None = None, high: Value | None = None) -> Value:
    lowest = layer.attribute("min", dtypes.lowest(x.dtype)) if low is None else scalar_constant(low)
    highest = layer.attribute("max", dtypes.highest(x.dtype)) if high is None else scalar_constant(high)
    if lowest is not None and highest is not None:
        return b.emit(Activation("clip", (lowest, highest)), x)
    raised = x if low is None else b.max(x, b.reshape(low, ()))
    return raised if high is None else b.min(raised, b.reshape(high, ()))


@converts("Identity", containers=True)
def identity(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    return x


@converts("Dropout", structure=["training_mode"], limits="no training mode")
def dropout(b: GraphBuilder, layer: Layer, x: Value, ratio: Value | None = None) -> tuple[Value, Value]:
    if (ratio is None or scalar_constant(ratio) != 0) and any(layer.numbers("training_mode")):
        raise UnsupportedError("it is in training mode; export the model for inference")
    return x, b.full(x.shape, 1, dtypes.BOOL if layer.version >= 10 else x.dtype)
