"""Softmax and the norms."""

from __future__ import annotations

from netfold.errors import UnsupportedError
from netfold.importers.tflite.converters.activations import fused
from netfold.importers.tflite.layer import Layer
from netfold.importers.tflite.table import converts
from netfold.ir import Value
from netfold.ops import GraphBuilder, LayerNorm, RmsNorm, Softmax, statistics

_SMALLEST_NORM = 1e-6


@converts("SOFTMAX")
def softmax(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    beta = layer.option("beta")
    return b.emit(Softmax((x.rank - 1,)), x if beta == 1 else b.mul(x, beta))


@converts("L2_NORMALIZATION")
def l2_normalise(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    return fused(b, layer, b.div(x, b.max(statistics.norm(b, x, [-1], 2), _SMALLEST_NORM)))


@converts("RMS_NORM", limits="circle only")
def rms_norm(b: GraphBuilder, layer: Layer, x: Value, gain: Value) -> Value:
    return b.mul(b.emit(RmsNorm((x.rank - 1,), layer.option("epsilon")), x), gain)


@converts("INSTANCE_NORM", limits="circle only; four axes")
def instance_norm(b: GraphBuilder, layer: Layer, x: Value, gain: Value, shift: Value) -> Value:
    if x.rank != 4:
        raise UnsupportedError(f"it needs four axes, not {x.type}")
    return fused(b, layer, b.mul(b.emit(LayerNorm((1, 2), layer.option("epsilon")), x), gain), shift)
