"""Layers that compute in int8. Each rounds its own input and gives floats, unless it rounds for the next."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from netfold import ops
from netfold.exporters.ncnn.builder import LayerBuilder, weight
from netfold.exporters.ncnn.layer import Layer, Parameter, Weight
from netfold.exporters.ncnn.patterns import lowered
from netfold.exporters.ncnn.quantized.weighted import MOST_STEPS, Int8Weights
from netfold.exporters.refusal import Inexpressible
from netfold.ir import Array, Op, Tensor, Value
from netfold.ops.constants import constant_array
from netfold.ops.quant_params import QuantParams
from netfold.rewrite import Apply, Outcome, decline, rule

_CONVOLUTIONS = ("Convolution", "ConvolutionDepthWise")
_SCALE_TERM, _EMBED_SCALE_TERM, _GIVES_INT8 = 8, 18, 100
_FEATURE_MASK, _NO_WINOGRAD = 31, 1 << 6
_WINOGRAD_GAIN = 576  # its F(4, 3) holds so many times each sum in an int32


def in_int8(b: LayerBuilder, result: Value, weights: Op | None) -> Value:
    """The float layer that gives `result`, in int8 if its weights are. ncnn's scales turn floats into integers."""
    layer = result.op
    if not isinstance(weights, Int8Weights) or not isinstance(layer, Layer):
        return result
    integers, scales = weights.integers.array, weights.scales.array
    changes: dict[int, Parameter] = {_SCALE_TERM: 2}
    if layer.kind == "ConvolutionDepthWise":
        groups = layer.parameter(7)
        assert isinstance(groups, int)
        changes, scales = {_SCALE_TERM: 1}, scales.reshape(groups, -1)[:, 0]
    if layer.kind in _CONVOLUTIONS and _may_overflow_winograd(layer, integers):
        changes[_FEATURE_MASK] = _NO_WINOGRAD
    multipliers: tuple[Weight, ...] = (_inverses(scales),)
    if layer.kind == "Embed":
        changes = {_EMBED_SCALE_TERM: 2}
    else:
        multipliers += (weight(np.array([MOST_STEPS / weights.limit])),)
        integers = integers.T if integers.ndim == 2 else integers
    stored = Weight(Tensor(integers), tagged=True)
    return b.emit(replace(layer.with_parameters(changes), weights=(stored,), scales=multipliers), *result.operands)


def _inverses(scales: Array) -> Weight:
    with np.errstate(over="ignore"):
        return weight(1 / scales)


def _may_overflow_winograd(layer: Layer, integers: Array) -> bool:
    if integers.shape[2:] != (3, 3) or any(layer.parameter(number) != 1 for number in (2, 12, 3, 13)):
        return False
    return int(np.abs(integers).sum((1, 2, 3), np.int64).max()) * MOST_STEPS * _WINOGRAD_GAIN >= 2**31


@rule(Apply(Layer, (lowered("Clip"),)).bind("reader"))
def clamp_by_rounding(b: LayerBuilder, root: Value, reader: Layer, layer: Layer, blob: Value) -> Outcome:
    if len(reader.scales) < 2:
        return decline("the layer has no fixed scale for its input")
    low, high = (float(np.asarray(layer.parameter(number))) for number in (0, 1))
    if min(-low, high) * reader.scales[1].tensor.array.item() < MOST_STEPS - 0.25:
        return decline("the clamp is tighter than that of the rounding")
    return b.emit(reader, b.reshape(blob.operands[0], root.operands[0].shape))


@rule(Apply(Layer, (Apply(Layer).bind("layer").capture("blob"),)).bind("reader"))
def requantize(b: LayerBuilder, reader: Layer, layer: Layer, blob: Value) -> Outcome:
    """The blob between them keeps its type in the graph, since nothing else reads it."""
    if not all(each.kind in _CONVOLUTIONS and each.scales for each in (layer, reader)) or len(layer.scales) > 2:
        return decline("they are not two int8 convolutions with floats between them")
    term = layer.parameter(_SCALE_TERM)
    assert isinstance(term, int)
    rounding = replace(
        layer.with_parameters({_SCALE_TERM: term + _GIVES_INT8}), scales=(*layer.scales, reader.scales[1])
    )
    return b.emit(reader, b.emit(rounding, *blob.operands))


@rule(Apply((ops.Quantize, ops.Dequantize)), priority=-6)
def refuse_integers(b: LayerBuilder, root: Value) -> Outcome:
    """Those that are left once the quantized tensors have become floats."""
    if QuantParams.per_tensor(root, 2):
        raise Inexpressible("ncnn cannot compute the integers that it reads")
    if any(constant_array(operand) is None for operand in root.operands[1:]):
        raise Inexpressible("ncnn needs a constant scale; quantize the float model with `netfold quantize --symmetric`")
    raise Inexpressible("ncnn needs one positive float32 scale for a whole activation of at most 16 bits")
