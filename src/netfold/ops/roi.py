"""Pooling the regions of interest of a detector."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import reduce
from typing import Literal

from netfold.ir import Dim, TensorType, Value, dtypes, require
from netfold.ops.builder import GraphBuilder
from netfold.ops.composite import Composite
from netfold.ops.control import ReadSizes
from netfold.ops.sampling import Tap, channels_first, clamped, neighbours, tap_at, weighted_reads

# Work is done in the shape [region, bin row, bin column, sample row, sample column].
_RANK = 5
_SAMPLE_AXES = (3, 4)


def _counting(b: GraphBuilder, count: Dim, axis: int, like: Value) -> Value:
    return b.reshape(b.cast(b.iota(count), like.dtype), (count if place == axis else 1 for place in range(_RANK)))


def _per_region(b: GraphBuilder, x: Value) -> Value:
    return b.reshape(x, (x.shape[0], *[1] * (_RANK - 1)))


def _edges(b: GraphBuilder, boxes: Value, axis: int) -> list[Value]:
    """The start and the end of each box, along the rows (0) or the columns (1)."""
    return [_per_region(b, b.slice_axis(boxes, 1, column - axis, 1)) for column in (1, 3)]


def _images(b: GraphBuilder, x: Value, places: Value) -> Value:
    """The gather checks them against the batch."""
    return _per_region(b, b.gather(b.iota(x.shape[0]), places, 0))


def _largest(b: GraphBuilder, counts: Value) -> Dim:
    """A fresh size for the largest of `counts`, and at least 1."""
    largest = b.fresh_symbol("samples", low=1)
    b.emit(ReadSizes((largest,)), b.max(b.reduce("max", b.cast(counts, dtypes.INT64), range(_RANK)), 1))
    return largest


@dataclass(frozen=True)
class RoiAlign(Composite):
    """Cuts each box into `bins`, and pools a regular grid of bilinear samples in each.

    operands: x [batch, channels, height, width], boxes [regions, 4] as left, top, right and bottom, and the integer
              place in the batch of each [regions]

    A bin has `samples` rows and columns. If `adaptive` it has one for each cell that it spans, and `samples` only
    bounds their number. Boxes are multiplied by `scale`; then `half_pixel` moves them back by half a cell, and
    without it they span at least one cell. As in ONNX, "max" takes the largest weighted cell of any sample.
    """

    name = "roi_align"
    bins: tuple[int, int]
    samples: tuple[Dim, Dim]
    adaptive: bool = False
    scale: float = 1.0
    half_pixel: bool = True
    kind: Literal["mean", "max"] = "mean"

    def infer(self, *operands: TensorType) -> TensorType:
        x, boxes, places = operands
        require(x.rank == 4 and dtypes.is_float(x.dtype), "it takes a batch of float images")
        require(places.rank == 1 and dtypes.is_integer(places.dtype), "the places must be a vector of integers")
        require(boxes == x.with_shape((*places.shape, 4)), "it needs a box of four floats for each place")
        require(min(self.bins) > 0 and self.kind in ("mean", "max"), "it needs a bin, and a mean or a max")
        return x.with_shape((*places.shape, x.shape[1], *self.bins))

    def adapted(self, b: GraphBuilder, boxes: Value) -> RoiAlign:
        """The adaptive form, with its bounds measured from `boxes` at run time."""
        rows, columns = (_largest(b, b.pointwise("ceil", self._bin(b, boxes, axis)[1])) for axis in range(2))
        return replace(self, samples=(rows, columns), adaptive=True)

    def decompose(self, b: GraphBuilder, *operands: Value) -> Value:
        x, boxes, places = operands
        taps, counts, used = [], [], []
        for axis, size in enumerate(x.shape[2:]):
            start, extent = self._bin(b, boxes, axis)
            count = b.pointwise("ceil", extent) if self.adaptive else b.full(extent.shape, self.samples[axis], x.dtype)
            steps = _counting(b, self.samples[axis], _SAMPLE_AXES[axis], x)
            corner = b.add(start, b.mul(_counting(b, self.bins[axis], 1 + axis, x), extent))
            position = b.add(corner, b.div(b.mul(b.add(steps, 0.5), extent), count))
            counts.append(b.max(count, 0))
            used.append(b.less(steps, count))
            near = b.min(b.pointwise("less_equal", -1, position), b.pointwise("less_equal", position, size))
            cells = neighbours(b, clamped(b, position, size), "linear")
            taps.append([Tap(tap_at(b, cell, size).cells, weight, b.min(near, used[-1])) for cell, weight in cells])
        terms, total = weighted_reads(b, x, _images(b, x, places), taps), b.unsqueeze(b.mul(*counts), [-1])
        if self.kind == "mean":
            pooled = b.div(b.reduce("sum", reduce(b.add, terms), _SAMPLE_AXES), b.max(total, 1))
        else:
            candidates = b.select(b.unsqueeze(b.min(*used), [-1]), reduce(b.max, terms), -math.inf)
            pooled = b.select(b.less(0, total), b.reduce("max", candidates, _SAMPLE_AXES), 0)
        return channels_first(b, b.squeeze(pooled, _SAMPLE_AXES))

    def _bin(self, b: GraphBuilder, boxes: Value, axis: int) -> tuple[Value, Value]:
        """Where the first bin starts, and how long each is."""
        start, end = (b.sub(b.mul(edge, self.scale), self.half_pixel / 2) for edge in _edges(b, boxes, axis))
        length = b.sub(end, start)
        return start, b.div(length if self.half_pixel else b.max(length, 1), self.bins[axis])


def max_roi_pool(b: GraphBuilder, x: Value, boxes: Value, places: Value, bins: tuple[int, ...]) -> Value:
    """The largest cell in each bin of each box, or 0 in an empty bin. Boxes are whole floats and include their ends."""
    taps = []
    for axis, size in enumerate(x.shape[2:]):
        start, end = _edges(b, boxes, axis)
        extent = b.div(b.max(b.add(b.sub(end, start), 1), 1), bins[axis])
        steps = _counting(b, bins[axis], 1 + axis, boxes)
        low, high = (
            b.min(b.max(b.add(b.pointwise(rounding, b.mul(b.add(steps, shift), extent)), start), 0), size)
            for shift, rounding in enumerate(("floor", "ceil"))
        )
        offsets = _counting(b, _largest(b, b.sub(high, low)), _SAMPLE_AXES[axis], boxes)
        cells = b.min(b.add(low, offsets), b.sub(high, 1))  # a narrow bin repeats its last cell
        taps.append([Tap(tap_at(b, cells, size).cells, None, b.less(low, high))])
    (cells,) = weighted_reads(b, x, _images(b, x, places), taps)
    return channels_first(b, b.reduce("max", cells, _SAMPLE_AXES, keep_axes=False))
