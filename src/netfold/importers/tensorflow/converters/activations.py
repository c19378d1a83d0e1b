"""Activations, biases and norms."""

from __future__ import annotations

from netfold.importers import channels_last
from netfold.importers.channels_last import from_channels_first, to_channels_first
from netfold.importers.tensorflow.converters.windows import has_channels_last
from netfold.importers.tensorflow.layer import Layer
from netfold.importers.tensorflow.table import converts
from netfold.ir import Value, dims, require
from netfold.ops import (
    Activation,
    GraphBuilder,
    LogSoftmax,
    Softmax,
)
from netfold.ops.builder import positive_axis
from netfold.ops.channels import standardised
from netfold.ops.operands import placed, precise
from netfold.ops.statistics import moments

_ACTIVATIONS = {
    "Relu": Activation("relu"),
    "Relu6": Activation("clip", (0.0, 6.0)),
    "Elu": Activation("elu", (1.0,)),
    "Softplus": Activation("softplus"),
}


@converts(*_ACTIVATIONS)
def activation(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    return b.emit(_ACTIVATIONS[layer.op_type], x)


@converts("LeakyRelu")
def leaky_relu(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    return b.emit(Activation("leaky_relu", (layer.real("alpha", 0.2),)), x)


@converts("Softmax", "LogSoftmax")
def softmax(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    axes = (positive_axis(-1, x.rank),)
    return b.emit(Softmax(axes) if layer.op_type == "Softmax" else LogSoftmax(axes), x)


@converts("BiasAdd", "BiasAddV1")
def bias_add(b: GraphBuilder, layer: Layer, x: Value, bias: Value) -> Value:
    require(bias.rank == 1, f"its bias {bias.type} must be a vector")
    return b.add(x, placed(b, bias, x.rank - 1 if has_channels_last(layer) else 1, x))


@converts(
    "FusedBatchNorm",
    "FusedBatchNormV2",
    "FusedBatchNormV3",
    outputs=("y", "batch_mean", "batch_variance"),
    limits="no reserve spaces, which only gradients read",
)
def fused_batch_norm(
    b: GraphBuilder, layer: Layer, x: Value, gain: Value, shift: Value, mean: Value, variance: Value
) -> tuple[Value, Value, Value]:
    """Training is the default. It normalises by the batch's own variance, and reports the unbiased one."""
    last, epsilon = has_channels_last(layer), layer.real("epsilon", 1e-4)
    require(x.rank >= 2, f"{x.type} has no channels")
    x = to_channels_first(b, x, last)
    if not layer.flag("is_training", True):
        return from_channels_first(b, standardised(b, x, mean, variance, epsilon, gain, shift), last), mean, variance
    axes = (0, *range(2, x.rank))
    centre, _, spread = moments(b, precise(b, x), axes)
    centre, spread = b.squeeze(centre, axes), b.squeeze(spread, axes)
    y = from_channels_first(b, standardised(b, x, centre, spread, epsilon, gain, shift), last)
    count = dims.product(x.shape[axis] for axis in axes)
    spread = b.div(b.mul(spread, count), dims.maximum(count - 1, 1))
    if (share := layer.real("exponential_avg_factor", 1.0)) != 1:
        centre = b.add(b.mul(mean, 1 - share), b.mul(centre, share))
        spread = b.add(b.mul(variance, 1 - share), b.mul(spread, share))
    return y, centre, spread


@converts("BatchNormWithGlobalNormalization")
def global_batch_norm(
    b: GraphBuilder, layer: Layer, x: Value, mean: Value, variance: Value, shift: Value, gain: Value
) -> Value:
    scale, epsilon = gain if layer.flag("scale_after_normalization") else None, layer.real("variance_epsilon")
    return from_channels_first(b, standardised(b, to_channels_first(b, x), mean, variance, epsilon, scale, shift))


@converts("LRN")
def local_response_norm(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    bias, alpha, beta = layer.real("bias", 1.0), layer.real("alpha", 1.0), layer.real("beta", 0.5)
    return channels_last.local_response_norm(b, x, layer.integer("depth_radius", 5), bias, alpha, beta)
