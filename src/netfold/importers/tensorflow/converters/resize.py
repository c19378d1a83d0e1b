"""Resizes and crops of images. Only the nearest mode keeps the element type; the others give float32."""

from __future__ import annotations

from functools import reduce
from itertools import product

from netfold.importers import channels_last
from netfold.importers.channels_last import sample_places
from netfold.importers.tensorflow.layer import Layer
from netfold.importers.tensorflow.table import converts
from netfold.ir import Dim, Value, dims, dtypes, require
from netfold.ops import (
    GatherND,
    GraphBuilder,
)
from netfold.ops.lookups import coordinates
from netfold.ops.operands import placed
from netfold.ops.resize import filter_weight

_CUBIC_TABLE = 1024


def _corner_rules(layer: Layer) -> tuple[bool, bool]:
    aligned, half_pixel = layer.flag("align_corners"), layer.flag("half_pixel_centers")
    require(not (aligned and half_pixel), "align_corners and half_pixel_centers exclude each other")
    return aligned, half_pixel


@converts("ResizeNearestNeighbor", structure={"size": 1})
def nearest(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    return channels_last.resize_nearest(b, x, layer.measured("size"), *_corner_rules(layer))


@converts("ResizeBilinear", structure={"size": 1})
def bilinear(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    return channels_last.resize_linear(b, b.cast(x, dtypes.FLOAT32), layer.measured("size"), *_corner_rules(layer))


@converts("ResizeBicubic", structure={"size": 1})
def bicubic(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    """TensorFlow reads the weights from a table, which moves each place to the nearest 1024th of a cell.

    Half-pixel centres also bring a softer filter, whose taps outside the image are left out.
    """
    x, sizes, (aligned, half_pixel) = b.cast(x, dtypes.FLOAT32), layer.measured("size"), _corner_rules(layer)
    require(x.rank == len(sizes) + 2, f"{x.type} cannot be resized to {list(sizes)}")
    for axis, size in enumerate(sizes, 1):
        places = b.sub(sample_places(b, x.shape[axis], size, aligned, half_pixel), 0.5 * half_pixel)
        below = b.pointwise("floor", places)
        fractions = b.div(b.pointwise("round", b.mul(b.sub(places, below), _CUBIC_TABLE)), _CUBIC_TABLE)
        terms, weights = [], []
        for offset in range(-1, 3):
            cells = b.add(b.cast(below, dtypes.INT64), offset)
            inside = b.min(b.max(cells, 0), x.shape[axis] - 1)
            distances = b.pointwise("abs", b.sub(fractions, offset))
            weight = filter_weight(b, distances, "cubic", -0.5 if half_pixel else -0.75)
            weights.append(b.select(b.pointwise("equal", cells, inside), weight, 0) if half_pixel else weight)
            terms.append(b.gather(x, inside, axis))
        total = reduce(b.add, weights)
        x = reduce(b.add, (b.mul(term, placed(b, b.div(own, total), axis, term)) for term, own in zip(terms, weights)))
    return x


def _crop_places(b: GraphBuilder, boxes: Value, axis: int, source: Dim, count: Dim) -> tuple[Value, Value]:
    """For each box, the places of its samples along one axis, and which of them lie in the image."""
    first, last = b.slice_axis(boxes, 1, axis, 1), b.slice_axis(boxes, 1, axis + 2, 1)
    step = b.div(b.mul(b.sub(last, first), source - 1), dims.maximum(count - 1, 1))
    spaced = b.add(b.mul(first, source - 1), b.mul(b.cast(b.iota(count), dtypes.FLOAT32), step))
    middle = b.mul(b.mul(b.add(first, last), 0.5), source - 1)
    places = b.select(b.less(1, b.sizes(count)), spaced, middle)
    inside = b.pointwise("and", b.pointwise("less_equal", 0, places), b.pointwise("less_equal", places, source - 1))
    return b.select(inside, places, 0), inside


def _crop_taps(b: GraphBuilder, places: Value, is_nearest: bool) -> list[tuple[Value, Value]]:
    """The cells that a sample reads along one axis, each with its weight."""
    below, above = b.pointwise("floor", places), b.pointwise("ceil", places)
    fractions = b.sub(places, below)
    if is_nearest:
        return [(b.select(b.less(fractions, 0.5), below, above), b.full(places.shape, 1, places.dtype))]
    return [(below, b.sub(1, fractions)), (above, fractions)]


@converts("CropAndResize", structure={"crop_size": 3})
def crop_and_resize(b: GraphBuilder, layer: Layer, x: Value, boxes: Value, images: Value) -> Value:
    require((x.rank, boxes.rank, images.rank) == (4, 2, 1), "it needs images, a list of boxes and an image for each")
    is_nearest = layer.choice("method", "bilinear", "nearest") == "nearest"
    x, (height, width) = b.cast(x, dtypes.FLOAT32), layer.measured("crop_size")
    rows, rows_inside = (b.unsqueeze(part, [2]) for part in _crop_places(b, boxes, 0, x.shape[1], height))
    columns, columns_inside = (b.unsqueeze(part, [1]) for part in _crop_places(b, boxes, 1, x.shape[2], width))
    terms = []
    for (row, upright), (column, level) in product(_crop_taps(b, rows, is_nearest), _crop_taps(b, columns, is_nearest)):
        cells = b.emit(GatherND(), x, coordinates(b, [b.unsqueeze(images, [1, 2]), row, column]))
        terms.append(b.mul(cells, b.unsqueeze(b.mul(upright, level), [3])))
    inside = b.unsqueeze(b.pointwise("and", rows_inside, columns_inside), [3])
    return b.select(inside, reduce(b.add, terms), layer.real("extrapolation_value", 0.0))
