"""Reading an image at positions that are computed at run time. Every read is a gather of all channels at one cell."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Literal, TypeAlias, get_args

from netfold import limits
from netfold.ir import Dim, Shape, TensorType, Value, dims, dtypes, require
from netfold.ops.builder import GraphBuilder
from netfold.ops.composite import Composite
from netfold.ops.lookups import counting
from netfold.ops.operands import precise
from netfold.ops.resize import ResizeMode, filter_weight

Outside: TypeAlias = Literal["zeros", "border", "reflection"]


@dataclass(frozen=True)
class Tap:
    """Cells along one axis, all in range. They count with `weight`, and as zero where `inside` is false."""

    cells: Value
    weight: Value | None = None
    inside: Value | None = None


def clamped(b: GraphBuilder, position: Value, size: Dim) -> Value:
    return b.min(b.max(position, 0), size - 1)


def tap_at(b: GraphBuilder, cell: Value, size: Dim, weight: Value | None = None, zeros: bool = False) -> Tap:
    """`cell` holds whole floats. Beyond the ends it reads the nearest end, or with `zeros` nothing."""
    index = b.cast(cell, dtypes.INT64)
    within = clamped(b, index, size)
    return Tap(within, weight, b.pointwise("equal", index, within) if zeros else None)


def neighbours(b: GraphBuilder, position: Value, mode: ResizeMode) -> list[tuple[Value, Value]]:
    """The cells that linear or cubic interpolation blends, as floats, with their weights."""
    below = b.pointwise("floor", position)
    fraction = b.sub(position, below)
    if mode == "linear":
        return [(below, b.sub(1, fraction)), (b.add(below, 1), fraction)]
    distances = {offset: b.pointwise("abs", b.sub(fraction, offset)) for offset in range(-1, 3)}
    return [(b.add(below, offset), filter_weight(b, distance, mode)) for offset, distance in distances.items()]


def weighted_reads(b: GraphBuilder, x: Value, images: Value, taps: Sequence[Sequence[Tap]]) -> Iterator[Value]:
    """A term for each choice of one tap on every spatial axis of x, which is [batch, channels, *spatial].

    `images` holds places in the batch. It broadcasts with the taps, and the terms have the channels after that shape.
    """
    batch, channels, *spatial = x.shape
    table = b.reshape(b.transpose(x, (0, *range(2, x.rank), 1)), (batch * dims.product(spatial), channels))
    limits.PARTS.require(math.prod(map(len, taps)), "its interpolation")
    for chosen in itertools.product(*taps):
        rows = images
        for tap, size in zip(chosen, spatial):
            rows = b.add(b.mul(rows, size), tap.cells)
        term = b.gather(table, rows, 0)
        if weights := [tap.weight for tap in chosen if tap.weight]:
            term = b.mul(term, b.unsqueeze(b.cast(reduce(b.mul, weights), x.dtype), [-1]))
        if conditions := [tap.inside for tap in chosen if tap.inside]:
            term = b.select(b.unsqueeze(reduce(b.min, conditions), [-1]), term, b.scalar(0, x.dtype))
        yield term


def channels_first(b: GraphBuilder, x: Value) -> Value:
    return b.transpose(x, (0, x.rank - 1, *range(1, x.rank - 1)))


def sample(b: GraphBuilder, x: Value, taps: Sequence[Sequence[Tap]]) -> Value:
    """Each image of `x` at its own taps, which have the shape [batch, *places]. Gives [batch, channels, *places]."""
    images = b.reshape(b.iota(x.shape[0]), (x.shape[0], *[1] * (taps[0][0].cells.rank - 1)))
    return channels_first(b, reduce(b.add, weighted_reads(b, x, images, taps)))


@dataclass(frozen=True)
class GridSample(Composite):
    """Samples x [batch, channels, *spatial] at a grid [batch, *places, axes] of coordinates, the last axis's first.

    -1 and 1 are the outer edges of the image, or with `align_corners` the centres of its outer cells. A nearest
    cell is chosen by rounding halves to even. Integers are interpolated as floats and rounded toward zero.
    """

    name = "grid_sample"
    mode: ResizeMode = "linear"
    outside: Outside = "zeros"
    align_corners: bool = False

    def infer(self, *operands: TensorType) -> TensorType:
        x, grid = operands
        for choice, choices in ((self.mode, ResizeMode), (self.outside, Outside)):
            require(choice in get_args(choices), f"{choice!r} is none of {', '.join(get_args(choices))}")
        require(x.rank == grid.rank > 2 and dtypes.is_float(grid.dtype), "it takes an image and a grid of floats")
        require((grid.shape[0], grid.shape[-1]) == (x.shape[0], x.rank - 2), "the grid does not fit the image")
        require(self.mode == "nearest" or x.dtype != dtypes.BOOL, "bool cannot be interpolated")
        return x.with_shape((*x.shape[:2], *grid.shape[1:-1]))

    def decompose(self, b: GraphBuilder, *operands: Value) -> Value:
        x, grid = operands
        if self.mode != "nearest" and dtypes.is_integer(x.dtype):
            x = b.cast(x, dtypes.FLOAT32 if x.dtype.itemsize < 4 else dtypes.FLOAT64)
        columns = (b.squeeze(b.slice_axis(grid, grid.rank - 1, place, 1), [-1]) for place in range(x.rank - 2))
        return sample(b, x, [self._taps(b, column, size) for column, size in zip(columns, x.shape[:1:-1])][::-1])

    def _taps(self, b: GraphBuilder, coordinate: Value, size: Dim) -> list[Tap]:
        stretched = b.mul(b.add(coordinate, 1), size - 1 if self.align_corners else size)
        position, zeros = b.mul(stretched if self.align_corners else b.sub(stretched, 1), 0.5), self.outside == "zeros"
        if self.mode == "cubic":
            cells = neighbours(b, position, self.mode)
            return [tap_at(b, self._folded(b, cell, size), size, weight, zeros) for cell, weight in cells]
        position = self._folded(b, position, size)
        if self.mode == "nearest":
            return [tap_at(b, b.pointwise("round", position), size, None, zeros)]
        return [tap_at(b, cell, size, weight, zeros) for cell, weight in neighbours(b, position, self.mode)]

    def _folded(self, b: GraphBuilder, position: Value, size: Dim) -> Value:
        if self.outside != "reflection":
            return position if self.outside == "zeros" else clamped(b, position, size)
        margin, period = (0, dims.maximum(2 * size - 2, 1)) if self.align_corners else (0.5, 2 * size)
        phase = b.pointwise("mod", b.pointwise("abs", b.add(position, margin)), period)
        return clamped(b, b.sub(b.min(phase, b.sub(period, phase)), margin), size)


def affine_grid(b: GraphBuilder, theta: Value, sizes: Shape, corners: bool) -> Value:
    """The grid for a result of `sizes`, moved by a matrix [axes, axes + 1] for each image."""
    batch, _, *spatial = sizes
    count = len(spatial)
    matrix = b.reshape(b.assume(precise(b, theta), (batch, count, count + 1)), (batch, *[1] * count, count, count + 1))
    *factors, grid = (b.squeeze(b.slice_axis(matrix, count + 2, column, 1), [-1]) for column in range(count + 1))
    for axis, (size, factor) in enumerate(zip(spatial, reversed(factors))):
        doubled = b.cast(b.add(b.mul(counting(b, size, 1 + axis, count + 2), 2), 0 if corners else 1), matrix.dtype)
        grid = b.add(grid, b.mul(factor, b.sub(b.div(doubled, dims.maximum(size - 1, 1) if corners else size), 1)))
    return b.cast(grid, theta.dtype)
