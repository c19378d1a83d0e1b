"""Convolutions and transposed convolutions of one to three axes, with their bias."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

from netfold import ops
from netfold.exporters.ncnn.builder import LayerBuilder, fixed, known, require_float32, weight
from netfold.exporters.ncnn.layer import Layer, Parameter
from netfold.exporters.ncnn.patterns import lowered
from netfold.exporters.ncnn.rules.int8 import in_int8
from netfold.exporters.ncnn.rules.pointwise import by_channel
from netfold.exporters.refusal import Inexpressible
from netfold.ir import Array, Shape, Value, dims
from netfold.ops.constants import constant_array
from netfold.ops.movement import Padding
from netfold.ops.window_forms import conv_with_explicit_padding
from netfold.ops.windows import Windowed, extent
from netfold.passes.patterns import Add, Conv, ConvTranspose, constant, w, x
from netfold.rewrite import Outcome, decline, rule

SUFFIXES = {1: "1D", 2: "", 3: "3D"}
KINDS = tuple(
    stem + grouping + suffix
    for stem in ("Convolution", "Deconvolution")
    for grouping in ("", "DepthWise")
    for suffix in SUFFIXES.values()
)
_SAME_CODES = {"upper": -233, "lower": -234}
_BEFORE, _AFTER = (4, 14, 24), (15, 16, 17)
_BIAS = 5


def per_axis(numbers: Sequence[int], values: Iterable[int]) -> dict[int, Parameter]:
    """`numbers` are those of the parameters for w, h and d. `values` are in the graph's order."""
    return dict(zip(numbers, reversed(list(values))))


def suffix(op: Windowed) -> str:
    if len(op.strides) not in SUFFIXES:
        raise Inexpressible("ncnn's windows have at most three axes")
    return SUFFIXES[len(op.strides)]


def fixed_padding(padding: Padding) -> bool:
    return dims.static(amount for pair in padding for amount in pair) is not None


def same_padding(op: Windowed, spatial: Shape, window: Sequence[int]) -> str | None:
    """Where the odd cell goes, if the padding is what ncnn works out for SAME. It does not clamp that at 0."""
    side = op.same_side(spatial, window)
    axes = zip(spatial, op.strides, map(extent, window, op.dilations))
    fits = all(dims.provably_at_most(size, span + (size - 1) // stride * stride) for size, stride, span in axes)
    # Along the depth, ncnn puts the odd cell last even for SAME_LOWER.
    return side if fits and (side == "upper" or len(spatial) < 3) else None


@rule(Conv(x, w).bind("conv"))
def convolution(b: LayerBuilder, root: Value, x: Value, w: Value, conv: ops.Conv) -> Outcome:
    require_float32(x)
    outputs, _, *window = fixed(w.shape, "the shape of the weights")
    array, kind = constant_array(w), "Convolution" + "DepthWise" * (conv.groups > 1) + suffix(conv)
    same = same_padding(conv, x.shape[2:], window)
    if not fixed_padding(conv.padding) and (not same or _lacks_batch(b, x)):
        return b.reshape(conv_with_explicit_padding(b, conv, x, w), root.shape)
    if _lacks_batch(b, x) and isinstance(x.shape[2], int):
        return _stacked(b, x, w, conv, root.shape)
    one_cell = {*x.shape[2:], *window} == {1} and set(conv.padding) == {(0, 0)}
    if array is not None and conv.groups == 1 and one_cell:
        blob, parameters = b.reshape(x, x.shape[:2]), {0: outputs, 2: array.size}
        dense = b.layer("InnerProduct", [blob], root.shape[:2], parameters, [weight(array, tagged=True)])
        return b.reshape(in_int8(b, dense, w.op), root.shape)
    padding = conv.padding if fixed_padding(conv.padding) else ((_SAME_CODES[str(same)],) * 2,) * len(window)
    result = _layer(b, kind, x, w, array, root.shape, _geometry(conv, outputs, window, padding), fed_flag=19)
    return in_int8(b, result, w.op)


def _lacks_batch(b: LayerBuilder, x: Value) -> bool:
    """A model of one sample does without ncnn's batch, even where it convolves many images."""
    return b.batch == 1 and x.shape[0] != 1


def _stacked(b: LayerBuilder, x: Value, w: Value, conv: ops.Conv, result: Shape) -> Value:
    """Convolves the images as one, each with its own border and starting at a multiple of the stride."""
    count, channels, height, *rest = x.shape
    (before, after), stride, swap = conv.padding[0], conv.strides[0], (1, 0, *range(2, x.rank))
    rows = dims.ceil_divide(before + height + after, stride)
    x = b.pad(b.transpose(x, swap), ((0, 0), (0, 0), (before, rows * stride - before - height), *[(0, 0)] * len(rest)))
    tail = extent(fixed(w.shape, "the shape of the weights")[2], conv.dilations[0]) - 1
    tall = b.reshape(x, (1, channels, count * rows * stride, *rest))
    tall = b.emit(replace(conv, padding=((0, tail), *conv.padding[1:])), tall, w)
    return b.transpose(b.slice_axis(b.reshape(tall, (result[1], count, rows, *result[3:])), 2, 0, result[2]), swap)


@rule(ConvTranspose(x, w).bind("conv"))
def deconvolution(b: LayerBuilder, root: Value, x: Value, w: Value, conv: ops.ConvTranspose) -> Outcome:
    """ncnn can crop both ends and extend the last. Anything else is a pad of the full result."""
    require_float32(x)
    inputs, per_group, *window = fixed(w.shape, "the shape of the weights")
    array, kind = constant_array(w), "Deconvolution" + "DepthWise" * (conv.groups > 1) + suffix(conv)
    if not fixed_padding(conv.padding) or not all(dims.provably_at_most(0, before) for before, _ in conv.padding):
        return conv_with_explicit_padding(b, conv, x, w)
    if _lacks_batch(b, x) and len(window) < 3 and array is not None:
        swap = (1, 0, *range(2, x.rank))
        result = b.emit(conv.with_height(), b.unsqueeze(b.transpose(x, swap), [0]), b.unsqueeze(w, [2]))
        return b.transpose(b.squeeze(result, [0]), swap)
    if array is not None:
        array = array.reshape(conv.groups, inputs // conv.groups, per_group, -1).swapaxes(1, 2)
    cropped = tuple((before, dims.maximum(after, 0)) for before, after in conv.padding)
    parameters = _geometry(conv, per_group * conv.groups, window, cropped)
    parameters |= per_axis((18, 19, 20), fixed((dims.maximum(-after, 0) for _, after in conv.padding), "padding"))
    return _layer(b, kind, x, w, array, root.shape, parameters, fed_flag=28)


def _geometry(
    conv: ops.Conv | ops.ConvTranspose, outputs: int, window: Sequence[int], padding: Padding
) -> dict[int, Parameter]:
    parameters: dict[int, Parameter] = {0: outputs, 7: conv.groups} if conv.groups > 1 else {0: outputs}
    parameters |= per_axis((1, 11, 21), window) | per_axis((2, 12, 22), conv.dilations)
    parameters |= per_axis((3, 13, 23), conv.strides)
    for numbers, amounts in zip((_BEFORE, _AFTER), zip(*padding)):
        parameters |= per_axis(numbers, fixed(amounts, "padding"))
    return parameters


def _layer(
    b: LayerBuilder,
    kind: str,
    x: Value,
    w: Value,
    array: Array | None,
    shape: Shape,
    parameters: dict[int, Parameter],
    fed_flag: int,
) -> Value:
    """Without `array`, the weights are a blob, which the parameter `fed_flag` announces."""
    if array is None and w.rank < 5:
        return b.layer(kind, [x, b.unsqueeze(w, [0])], shape, parameters | {fed_flag: 1})
    stored = known(w, "the weights of a window of three axes") if array is None else array
    return b.layer(kind, [x], shape, parameters | {6: math.prod(stored.shape)}, [weight(stored, tagged=True)])


@rule(Add(lowered(*KINDS, "InnerProduct"), constant("shift")), priority=1)
def fuse_bias(b: LayerBuilder, root: Value, layer: Layer, blob: Value, shift: Value) -> Outcome:
    dense = layer.kind == "InnerProduct"
    numbers = None if dense and blob.rank > 2 else by_channel(shift, blob.shape)
    if numbers is None or len(layer.weights) != 1 or layer.parameter(9):
        return decline("the constant is no bias, or the layer cannot take one")
    biased = layer.with_parameters({1 if dense else _BIAS: 1}, weight(numbers))
    return b.reshape(b.emit(biased, *blob.operands), root.shape)


RULES = (convolution, deconvolution, fuse_bias)
