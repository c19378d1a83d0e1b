"""Convolutions, pools and resizes, all with their channels last."""

from __future__ import annotations

import struct
from typing import Literal

from netfold.importers import channels_last
from netfold.importers.channels_last import Window
from netfold.importers.quantized_weights import rearranged
from netfold.importers.tflite.converters.activations import fused
from netfold.importers.tflite.layer import Layer
from netfold.importers.tflite.table import FIRST, converts
from netfold.ir import Value, dims, require
from netfold.ops import GraphBuilder

_TRANSPOSE_OPTIONS = struct.Struct("<3i")  # a C struct: the padding, and the strides along width and height
_C_SAME, _C_VALID = 1, 2


def _window(layer: Layer, axes: str = "HW") -> Window:
    require(layer.option("padding") in (0, 1), "its padding is neither SAME nor VALID")
    strides = tuple(layer.option(f"stride{axis}") for axis in axes)
    dilations = tuple(layer.option(f"dilation{axis}Factor", 1) for axis in axes)
    return Window(strides, dilations, "VALID" if layer.option("padding") else "SAME")


@converts("CONV_2D")
def conv(b: GraphBuilder, layer: Layer, x: Value, weights: Value, bias: Value | None = None) -> Value:
    return fused(b, layer, channels_last.conv(b, x, rearranged(b, weights, (0, 3, 1, 2)), _window(layer)), bias)


@converts("DEPTHWISE_CONV_2D")
def depthwise(b: GraphBuilder, layer: Layer, x: Value, weights: Value, bias: Value | None = None) -> Value:
    """The channels decide the multiplier where they are known, since files leave the option at 0."""
    weights = rearranged(b, weights, (3, 0, 1, 2))
    free = x.rank == 4 and not isinstance(x.shape[3], int)
    groups = weights.shape[0] // max(layer.option("depthMultiplier"), 1)
    y = channels_last.conv(b, x, weights, _window(layer), groups if free and isinstance(groups, int) else None)
    return fused(b, layer, y, bias)


@converts("CONV_3D")
def conv_3d(b: GraphBuilder, layer: Layer, x: Value, weights: Value, bias: Value | None = None) -> Value:
    y = channels_last.conv(b, x, rearranged(b, weights, (4, 3, 0, 1, 2)), _window(layer, "DHW"))
    return fused(b, layer, y, bias)


@converts("TRANSPOSE_CONV", "CONV_3D_TRANSPOSE")
def conv_transpose(
    b: GraphBuilder, layer: Layer, shape: Value, weights: Value, x: Value, bias: Value | None = None
) -> Value:
    axes, order = ("HW", (3, 0, 1, 2)) if layer.name == "TRANSPOSE_CONV" else ("DHW", (4, 3, 0, 1, 2))
    spatial = layer.sizes(shape, "output shape", len(order))[1:-1]
    y = channels_last.conv_transpose(b, x, rearranged(b, weights, order), _window(layer, axes), spatial)
    return fused(b, layer, y, bias)


@converts("custom op Convolution2DTransposeBias")
def conv_transpose_bias(b: GraphBuilder, layer: Layer, x: Value, weights: Value, bias: Value) -> Value:
    """MediaPipe's op has no output shape. SAME crops what a convolution of its *input* would pad."""
    options = layer.operator.custom_options
    require(len(options) >= _TRANSPOSE_OPTIONS.size, "its options are cut short")
    padding, across, down = _TRANSPOSE_OPTIONS.unpack_from(options)
    require(padding in (_C_SAME, _C_VALID) and min(across, down) > 0, "its padding or its strides make no sense")
    weights, strides = rearranged(b, weights, (3, 0, 1, 2)), (down, across)
    taps = dims.static(weights.shape[2:]) or ()
    crops = Window(strides, (1, 1), "SAME" if padding == _C_SAME else "VALID").amounts(x.shape[1:3], taps)
    axes = zip(x.shape[1:3], strides, taps, crops)
    spatial = [(size - 1) * stride + span - before - after for size, stride, span, (before, after) in axes]
    return b.add(channels_last.conv_transpose(b, x, weights, Window(strides, (1, 1), crops), spatial), bias)


def _pool(b: GraphBuilder, layer: Layer, kind: Literal["max", "average"], x: Value) -> Value:
    return channels_last.pool(b, kind, x, (layer.option("filterHeight"), layer.option("filterWidth")), _window(layer))


@converts("MAX_POOL_2D", "AVERAGE_POOL_2D")
def pool(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    return fused(b, layer, _pool(b, layer, "max" if layer.name == "MAX_POOL_2D" else "average", x))


@converts("L2_POOL_2D")
def l2_pool(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    return fused(b, layer, b.pointwise("sqrt", _pool(b, layer, "average", b.mul(x, x))))


def _corners(layer: Layer) -> tuple[bool, bool]:
    return bool(layer.option("alignCorners")), bool(layer.option("halfPixelCenters"))


@converts("RESIZE_BILINEAR")
def resize_linear(b: GraphBuilder, layer: Layer, x: Value, size: Value) -> Value:
    return channels_last.resize_linear(b, x, layer.sizes(size, "size", 2), *_corners(layer))


@converts("RESIZE_NEAREST_NEIGHBOR", moves=FIRST)
def resize_nearest(b: GraphBuilder, layer: Layer, x: Value, size: Value) -> Value:
    return channels_last.resize_nearest(b, x, layer.sizes(size, "size", 2), *_corners(layer))
