"""Between an image [batch, channels, *spatial] and its blocks as columns [batch, channels * taps, positions]."""

from __future__ import annotations

from dataclasses import dataclass

from netfold import limits
from netfold.ir import Guard, Shape, Value, dims
from netfold.ops.builder import GraphBuilder
from netfold.ops.lookups import ScatterND, coordinates, counting
from netfold.ops.movement import Padding
from netfold.ops.windows import extent


@dataclass(frozen=True)
class Blocks:
    taps: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    padding: Padding

    def _padded(self, image: Shape) -> Shape:
        return tuple(size + before + after for size, (before, after) in zip(image, self.padding))

    def _positions(self, image: Shape) -> Shape:
        axes = zip(self._padded(image), self.taps, self.dilations, self.strides)
        return tuple((size - extent(taps, dilation)) // stride + 1 for size, taps, dilation, stride in axes)

    def unfolded(self, b: GraphBuilder, x: Value) -> Value:
        """A strided slice for each tap, one spatial axis after another."""
        (batch, channels), count = x.shape[:2], len(self.taps)
        positions, cells = self._positions(x.shape[2:]), b.pad(x, ((0, 0), (0, 0), *self.padding))
        for index, (taps, stride, dilation) in enumerate(zip(self.taps, self.strides, self.dilations)):
            limits.PARTS.require(taps, "an axis of its window")
            cells = b.unsqueeze(cells, [2 + index])
            axis = cells.rank - count + index
            parts = [b.slice_axis(cells, axis, tap * dilation, positions[index], stride) for tap in range(taps)]
            cells = b.concat(parts, 2 + index)
        return b.reshape(cells, (batch, channels * dims.product(self.taps), dims.product(positions)))

    def folded(self, b: GraphBuilder, x: Value, image: Shape) -> Value:
        """Adds each tap of each window to its cell of the padded image, which is then cropped."""
        positions, count = self._positions(image), len(self.taps)
        batch, channels = x.shape[0], x.shape[1] // dims.product(self.taps)
        b.guard(Guard(x.shape[2], "==", dims.product(positions), f"{x.type} must have a column for each block"))
        columns = b.reshape(x, (batch, channels, *self.taps, *positions))
        cells = [
            b.add(
                b.mul(counting(b, self.taps[axis], axis, 2 * count), self.dilations[axis]),
                b.mul(counting(b, positions[axis], count + axis, 2 * count), self.strides[axis]),
            )
            for axis in range(count)
        ]
        zeros = b.full((*self._padded(image), batch, channels), 0, x.dtype)
        updates = b.transpose(columns, (*range(2, columns.rank), 0, 1))
        sums = b.emit(ScatterND("add"), zeros, coordinates(b, cells), updates)
        starts = (0, 0, *(before for before, _ in self.padding))
        return b.slice(b.transpose(sums, (count, count + 1, *range(count))), starts, (batch, channels, *image))
