"""Cutting, joining and padding."""

from __future__ import annotations

from netfold.errors import UnsupportedError
from netfold.importers import idioms
from netfold.importers.strided import Masks, strided_slice
from netfold.importers.tflite.converters.activations import fused_name
from netfold.importers.tflite.layer import Layer
from netfold.importers.tflite.table import EVERY, FIRST, converts
from netfold.ir import Value, dims, dtypes, require
from netfold.ops import GraphBuilder
from netfold.ops.slicing import pad_with


@converts("SLICE", moves=FIRST)
def slice_(b: GraphBuilder, layer: Layer, x: Value, begin: Value, size: Value) -> Value:
    return idioms.slice_to_end(b, x, layer.sizes(begin, "begin"), layer.sizes(size, "size", signed=True))


@converts("STRIDED_SLICE", moves=FIRST)
def strided(b: GraphBuilder, layer: Layer, x: Value, begin: Value, end: Value, strides: Value) -> Value:
    begins, ends = layer.sizes(begin, "begin", signed=True), layer.sizes(end, "end", signed=True)
    masks = Masks(*(layer.option(f"{name}Mask") for name in ("begin", "end", "ellipsis", "newAxis", "shrinkAxis")))
    if layer.option("offset"):
        require(len(begins) == len(ends), "its begin and end differ in length")
        ends = tuple(first + length for first, length in zip(begins, ends))
    # Unlike TensorFlow, LiteRT heeds the begin mask on an axis that shrinks.
    begins = tuple(0 if (masks.begin & masks.shrink_axis) >> entry & 1 else at for entry, at in enumerate(begins))
    return strided_slice(b, x, begins, ends, layer.integers(strides, "strides"), masks)


@converts("SPLIT", moves=slice(1, 2))
def split(b: GraphBuilder, layer: Layer, axis: Value, x: Value) -> list[Value]:
    return idioms.split(b, x, layer.integer(axis, "axis"), len(layer.outputs))


@converts("SPLIT_V", moves=FIRST)
def split_unequally(b: GraphBuilder, layer: Layer, x: Value, lengths: Value, axis: Value) -> list[Value]:
    return idioms.split(b, x, layer.integer(axis, "axis"), layer.sizes(lengths, "sizes"))


@converts("UNPACK", moves=FIRST)
def unpack(b: GraphBuilder, layer: Layer, x: Value) -> list[Value]:
    return idioms.unstack(b, x, layer.option("axis"), len(layer.outputs))


@converts("CONCATENATION", moves=EVERY, limits="no fused activation")
def concatenate(b: GraphBuilder, layer: Layer, *parts: Value) -> Value:
    if fused_name(layer) != "NONE":
        raise UnsupportedError("LiteRT applies no fused activation in a concatenation; make it an op")
    return b.concat(parts, layer.option("axis"))


@converts("PACK", moves=EVERY)
def pack(b: GraphBuilder, layer: Layer, *parts: Value) -> Value:
    return b.concat([b.unsqueeze(part, [layer.option("axis")]) for part in parts], layer.option("axis"))


@converts("PAD", "PADV2", moves=slice(0, 3, 2))
def pad(b: GraphBuilder, layer: Layer, x: Value, amounts: Value, filler: Value | None = None) -> Value:
    pairs = layer.pairs(amounts, "paddings", x.rank)
    if filler is None:
        quantization = layer.input(0).quantization if dtypes.is_integer(x.dtype) else None
        return b.pad(x, pairs, value=quantization.zeros.flat[0] if quantization else 0)
    require(filler.dtype == x.dtype, f"it cannot pad {x.type} with {filler.type}")
    return pad_with(b, x, pairs, b.reshape(filler, ()))


@converts("MIRROR_PAD", moves=FIRST)
def mirror_pad(b: GraphBuilder, layer: Layer, x: Value, amounts: Value) -> Value:
    return b.pad(x, layer.pairs(amounts, "paddings", x.rank), "symmetric" if layer.option("mode") else "reflect")


@converts("DYNAMIC_UPDATE_SLICE", moves=slice(2))
def update_slice(b: GraphBuilder, layer: Layer, x: Value, update: Value, begin: Value) -> Value:
    """The start moves as far as it must for the update to fit."""
    require(update.rank == x.rank, f"{update.type} does not fit into {x.type}")
    pairs = []
    for start, whole, part in zip(layer.sizes(begin, "start", x.rank, signed=True), x.shape, update.shape):
        before = dims.maximum(dims.minimum(start, whole - part), 0)
        pairs.append((before, whole - part - before))
    return b.select(b.pad(b.full(update.shape, True, dtypes.BOOL), pairs), b.pad(update, pairs), x)
