"""Kernels in which each element stands alone: formulas, copies and gathers, index checks, counting and sizes."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from netfold.ir import Dim, Shape, dims, dtypes
from netfold.lowering.operands import Operand
from netfold.targets.gpu.hardware import Hardware
from netfold.targets.gpu.kernels.code import Code
from netfold.targets.gpu.kernels.kernel import Epilogue, Kernel, Tile, covering
from netfold.targets.gpu.kernels.spans import Span, all_of, load, program_spans, store, tile_shape

_ELEMENTS = 1024  # 16 bytes of float16 for each of 128 threads
_FEWEST_ELEMENTS = 256
_TRANSPOSED_ROWS = 32


@dataclass(frozen=True)
class _Elementwise(Kernel):
    """The groups are rows and columns. There is one row, unless an operand is read across the result's order."""

    def tiles(self, counts: Sequence[int], hardware: Hardware) -> list[Tile]:
        rows = covering(counts[0], _TRANSPOSED_ROWS)
        elements = covering(counts[0] * counts[1] // hardware.units, _ELEMENTS * hardware.stretch, _FEWEST_ELEMENTS)
        return [Tile(rows, elements // rows)]

    def programs(self, counts: Sequence[int], tile: Tile) -> int:
        return dims.ceil_divide(counts[0], tile.rows) * dims.ceil_divide(counts[1], tile.columns)

    def generate(self, code: Code, tile: Tile) -> None:
        rows, columns = self.groups
        self.write(code, program_spans(code, (rows, tile.rows, "rows"), (columns, tile.columns, "columns")))

    @abstractmethod
    def write(self, code: Code, spans: Sequence[Span]) -> None: ...


@dataclass(frozen=True)
class Map(_Elementwise):
    epilogue: Epilogue

    def write(self, code: Code, spans: Sequence[Span]) -> None:
        self.epilogue.write(spans, {})


@dataclass(frozen=True)
class Count(_Elementwise):
    result: Operand

    def write(self, code: Code, spans: Sequence[Span]) -> None:
        store(self.result, spans, spans[1].index.to(self.result.dtype))


@dataclass(frozen=True)
class WriteSizes(_Elementwise):
    result: Operand
    elements: Shape

    def write(self, code: Code, spans: Sequence[Span]) -> None:
        value = code.full(0, dtypes.INT64)
        for place, size in enumerate(self.elements):
            value = spans[1].index.equals(place).choose(code.full(size, dtypes.INT64), value)
        store(self.result, spans, value.to(self.result.dtype))


@dataclass(frozen=True)
class CheckIndices(_Elementwise):
    """An index that is out of range becomes 0, so that the steps behind it stay in bounds.

    The last pointer leads to two words, which then get 1 and such an index.
    """

    result: Operand
    indices: Operand
    limit: Dim

    def write(self, code: Code, spans: Sequence[Span]) -> None:
        shape, limit = tile_shape(spans), code.full(self.limit, dtypes.INT64)
        index = load(self.indices, spans).to(dtypes.INT64).spread(shape)
        is_bad = (index >= limit) | (index < (0 - limit if self.indices.dtype.kind == "i" else 0))
        store(self.result, spans, is_bad.choose(0, (index < 0).choose(index + limit, index)))
        reported = all_of([is_bad, *(span.mask for span in spans)])
        for word, value in enumerate((code.full(1, dtypes.INT64, shape), index)):
            code.line(f"tl.store({(code.pointers[-1] + word).spread(shape)}, {value}, {reported})")
