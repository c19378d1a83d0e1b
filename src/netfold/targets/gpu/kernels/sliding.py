"""Depthwise convolution and pooling, in which each channel keeps to itself."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from netfold.ir import dims, dtypes
from netfold.lowering.operands import Operand, compute_type
from netfold.targets.gpu.hardware import Hardware
from netfold.targets.gpu.kernels.arithmetic import pointwise
from netfold.targets.gpu.kernels.code import Code
from netfold.targets.gpu.kernels.kernel import Epilogue, Kernel, Tile, covering
from netfold.targets.gpu.kernels.numbers import constant, from_memory
from netfold.targets.gpu.kernels.spans import Bound, Span, all_of, load, load_whole, program_spans

_ELEMENTS, _FEWEST_ELEMENTS = 1024, 256
_CHANNELS = 64
_MOST_UNROLLED = 9


@dataclass(frozen=True)
class Sliding(Kernel):
    """The groups are the positions, the channels and the taps. An average divides by the taps within `counted`."""

    epilogue: Epilogue
    kind: Literal["depthwise", "max", "average"]
    cells: Operand
    weights: Operand | None
    bounds: tuple[Bound, ...]
    counted: tuple[Bound, ...]

    def tiles(self, counts: Sequence[int], hardware: Hardware) -> list[Tile]:
        columns = covering(counts[1], _CHANNELS)
        elements = covering(counts[0] * counts[1] // hardware.units, _ELEMENTS * hardware.stretch, _FEWEST_ELEMENTS)
        return [Tile(elements // columns, columns)]

    def programs(self, counts: Sequence[int], tile: Tile) -> int:
        return dims.ceil_divide(counts[0], tile.rows) * dims.ceil_divide(counts[1], tile.columns)

    def generate(self, code: Code, tile: Tile) -> None:
        (positions, channels, taps), dtype = self.groups, self.cells.dtype
        spans = program_spans(code, (positions, tile.rows, "rows"), (channels, tile.columns, "columns"))
        first = constant(code, dtypes.lowest(dtype) if self.kind == "max" else 0, dtype)
        total = code.variable(first.spread((tile.rows, tile.columns)))
        count = code.variable(code.full(0 if self.counted else taps.count, compute_type(dtype), (tile.rows, 1)))
        for strides in (self.cells.strides, *(bound.strides for bound in self.bounds)):
            spans[0].offset(strides)  # ahead of the loop
        if taps.count != 0:
            with code.loop(taps.count, 1, unrolled=dims.provably_at_most(taps.count, _MOST_UNROLLED)) as tap:
                here = [*spans, Span(taps, tap)]
                inside = all_of(bound.holds(here) for bound in self.bounds)
                cells = from_memory(load_whole(self.cells, here, inside), dtype)
                if self.kind == "max":
                    cells = cells if inside is None else inside.choose(cells, first)
                    code.assign(total, pointwise("max", dtype, total, cells))
                else:
                    code.assign(total, total + (cells * load(self.weights, here) if self.weights else cells))
                if counts := all_of(bound.holds(here) for bound in self.counted):
                    code.assign(count, count + counts.to(compute_type(dtype)))
        self.epilogue.write_after(pointwise("div", dtype, total, count) if self.kind == "average" else total, spans)
