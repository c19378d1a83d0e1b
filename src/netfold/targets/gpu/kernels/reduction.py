"""Formulas around reductions over the same axes: sums, softmax and the norms."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from netfold.ir import Dim, DType, dims, dtypes
from netfold.lowering.operands import compute_type
from netfold.ops import Reduce
from netfold.targets.gpu.hardware import Hardware
from netfold.targets.gpu.kernels.arithmetic import pointwise
from netfold.targets.gpu.kernels.code import Block, Code
from netfold.targets.gpu.kernels.kernel import Epilogue, Kernel, Tile, covering
from netfold.targets.gpu.kernels.numbers import bits_type, cast, constant
from netfold.targets.gpu.kernels.spans import Span, program_spans

_LONGEST_HELD = 8192  # elements of a row that stay in registers
_ELEMENTS = 2048
_ELEMENTS_BY_WARP = 512
_NEIGHBOURING_ROWS = 32


@dataclass(frozen=True)
class Reduction(Kernel):
    """The groups are the rows and the reduced axes. `across` says that neighbours in memory lie in different rows.

    A row that fits the tile is read once. Any other is read in a loop for each reduction, and for the result.
    """

    epilogue: Epilogue
    across: bool

    def tiles(self, counts: Sequence[int], hardware: Hardware) -> list[Tile]:
        elements = _ELEMENTS * hardware.stretch
        if self.across:
            rows = covering(counts[0], _NEIGHBOURING_ROWS * hardware.stretch)
            columns = covering(counts[1], elements // rows, 2)
        else:
            is_held = isinstance(self.groups[1].count, int) and counts[1] <= _LONGEST_HELD
            columns = covering(counts[1], _LONGEST_HELD if is_held else _ELEMENTS, 2)
            rows = covering(counts[0] // hardware.units, elements // columns)
        return [Tile(rows, columns, warps=covering(rows * columns // _ELEMENTS_BY_WARP, 8))]

    def programs(self, counts: Sequence[int], tile: Tile) -> int:
        return dims.ceil_divide(counts[0], tile.rows)

    def generate(self, code: Code, tile: Tile) -> None:
        (rows,) = program_spans(code, (self.groups[0], tile.rows, "rows"))
        known: dict[int, Block] = {}
        for place, term in enumerate(self.epilogue.formula):
            if isinstance(term.what, Reduce):
                total = self._total(rows, tile, term.what, term.dtype, term.arguments[0], known)
                mean = term.what.kind == "mean"
                known[place] = _mean(total, self.groups[1].count, term.dtype) if mean else total
        if not self.groups[1].moves(self.epilogue.result):
            self.epilogue.write([rows], known)
            return
        with self._columns(code, tile) as columns:
            self.epilogue.write([rows, columns], known)

    @contextmanager
    def _columns(self, code: Code, tile: Tile) -> Iterator[Span]:
        group = self.groups[1]
        if isinstance(group.count, int) and group.count <= tile.columns:
            yield Span(group, code.program * 0, tile.columns, "columns")
        else:
            with code.loop(group.count, tile.columns) as start:
                yield Span(group, start, tile.columns, "columns")

    def _total(self, rows: Span, tile: Tile, op: Reduce, dtype: DType, place: int, known: Mapping[int, Block]) -> Block:
        code, function, identity = rows.start.code, op.combiner, constant(rows.start.code, op.identity(dtype), dtype)
        if self.groups[1].count == 0:
            return identity
        partial = code.variable(identity.spread((tile.rows, tile.columns)))
        with self._columns(code, tile) as columns:
            value = self.epilogue.value(place, [rows, columns], known)
            value = value if columns.mask is None else columns.mask.choose(value, identity)
            code.assign(partial, pointwise(function, dtype, partial, value))
        return _across_columns(partial, function, compute_type(dtype), tile)


def _across_columns(value: Block, function: str, dtype: DType, tile: Tile) -> Block:
    if dtype.itemsize < 4:
        return cast(_across_columns(value.to(dtypes.INT32), function, dtypes.INT32, tile), dtypes.INT32, dtype)
    if function == "add":
        return value.across_columns("add")
    if function == "mul":  # by halving, since the interpreter has no quick way to reduce with a product
        for halvings in range(1, tile.columns.bit_length()):
            pairs = value.call("reshape", str((tile.rows, tile.columns >> halvings, 2))).call("split")
            value = value.code.let(f"{pairs}[0] * {pairs}[1]")
        return value
    combiner = "larger" if function == "max" else "smaller"
    if dtype.kind != "f":
        return value.across_columns(combiner)
    # Triton's reductions skip NaN. As integers in the order of the floats, it can be made to win.
    bits = bits_type(dtype)
    winner = constant(value.code, dtypes.highest(bits) if function == "max" else dtypes.lowest(bits), bits)
    keys = value.differs(value).choose(winner, _reordered(value.bits_as(bits), bits))
    return _reordered(keys.across_columns(combiner), bits).bits_as(dtype)


def _reordered(bits: Block, dtype: DType) -> Block:
    """Turns the order of the negative numbers round. It is its own inverse."""
    return (bits < 0).choose(bits ^ constant(bits.code, dtypes.highest(dtype), dtype), bits)


def _mean(total: Block, count: Dim, dtype: DType) -> Block:
    divisor = total.code.full(count, dtypes.INT64)
    if dtypes.is_float(dtype):
        return pointwise("div", dtype, total, divisor.to(compute_type(dtype)))
    wide = np.dtype(f"{dtype.kind}8")
    return pointwise("div", wide, total.to(wide), divisor.to(wide)).to(dtype)
