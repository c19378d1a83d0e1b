"""Activations, as ops and fused into other ops."""

from __future__ import annotations

from netfold.errors import UnsupportedError
from netfold.importers.tflite.layer import Layer
from netfold.importers.tflite.table import converts
from netfold.ir import Value
from netfold.ops import Activation, GraphBuilder, Pointwise, PRelu

_PLAIN = {
    "RELU": Activation("relu"),
    "RELU6": Activation("clip", (0, 6)),
    "RELU_N1_TO_1": Activation("clip", (-1, 1)),
    "RELU_0_TO_1": Activation("clip", (0, 1)),
    "ELU": Activation("elu", (1.0,)),
    "HARD_SWISH": Activation("hard_swish"),
    "LOGISTIC": Pointwise("sigmoid"),
    "TANH": Pointwise("tanh"),
}
_FUSED = ("NONE", "RELU", "RELU_N1_TO_1", "RELU6", "TANH")  # in the order of ActivationFunctionType


def fused_name(layer: Layer) -> str:
    number = layer.option("fusedActivationFunction")
    if not 0 <= number < len(_FUSED):
        raise UnsupportedError(f"its fused activation, number {number}, is none of {', '.join(_FUSED)}")
    return _FUSED[int(number)]


def activated(b: GraphBuilder, name: str, x: Value) -> Value:
    return x if name == "NONE" else b.emit(_PLAIN[name], x)


def fused(b: GraphBuilder, layer: Layer, x: Value, bias: Value | None = None) -> Value:
    """The end of a layer: its bias along the last axis, and its fused activation."""
    if fused_name(layer) == "TANH":
        raise UnsupportedError("its fused TANH is ignored by some runtimes and applied by others; make it an op")
    return activated(b, fused_name(layer), x if bias is None else b.add(x, bias))


@converts(*_PLAIN)
def plain(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    return activated(b, layer.name, x)


@converts("GELU")
def gelu(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    return b.emit(Activation("gelu_tanh" if layer.option("approximate") else "gelu"), x)


@converts("PRELU")
def prelu(b: GraphBuilder, layer: Layer, x: Value, slope: Value) -> Value:
    return b.elementwise(PRelu(), x, slope)
