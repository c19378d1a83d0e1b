"""Keeping activations in 8 bits between layers, and in the one 8-bit type that the processor multiplies."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from netfold import ops
from netfold.ir import DType, Op, Value, dims, dtypes
from netfold.lowering.narrow import Recentre
from netfold.lowering.weights import is_stored
from netfold.ops import GraphBuilder
from netfold.ops.constants import scalar_constant
from netfold.passes.patterns import Constructor, Conv, Pad, anything, w, x
from netfold.rewrite import Outcome, Rule, Where, decline, rule

Quantize, Dequantize, Recentred = map(Constructor, (ops.Quantize, ops.Dequantize, Recentre))


@dataclass(frozen=True)
class Grid:
    """The numbers that the bytes of a whole tensor stand for."""

    dtype: DType
    scale: float
    zero: int

    @staticmethod
    def of(value: Value) -> Grid | None:
        """That of a quantised or dequantised value, if it has one positive, constant scale."""
        if not isinstance(value.op, ops.Quantize | ops.Dequantize):
            return None
        _, scale, zero = value.operands
        step, point = scalar_constant(scale), scalar_constant(zero)
        if step is None or point is None or scale.dtype != dtypes.FLOAT32 or zero.dtype.itemsize != 1:
            return None
        return (
            Grid(zero.dtype, step, int(point))
            if np.finfo(np.float32).tiny < step < math.sqrt(np.finfo(np.float32).max)
            else None
        )

    def emit(self, b: GraphBuilder, op: Op, x: Value) -> Value:
        return b.emit(op, x, b.scalar(self.scale, dtypes.FLOAT32), b.scalar(self.zero, self.dtype))


def _only_moves(value: Value) -> bool:
    op = value.op
    is_max_pool = isinstance(op, ops.Pool) and op.kind == "max"
    return is_max_pool or isinstance(op, ops.Reshape | ops.Transpose | ops.Slice | ops.Assume | ops.Concat | ops.Pad)


def _with_border(move: Op, value: float) -> Op:
    return replace(move, value=value) if isinstance(move, ops.Pad) and move.mode == "constant" else move


def _border(move: Op) -> float:
    return move.value if isinstance(move, ops.Pad) else 0


@rule(Where(_only_moves).bind("move"))
def dequantize_after_move(b: GraphBuilder, root: Value, move: Op) -> Outcome:
    grids = {Grid.of(operand) if isinstance(operand.op, ops.Dequantize) else None for operand in root.operands}
    grid = grids.pop()
    if grids or grid is None or _border(move) != 0 or is_stored(root.operands[0]):
        return decline("the operands are not dequantised alike, or the border is not zero")
    if isinstance(move, ops.Pool) and not _always_reads_a_cell(move):
        return decline("a window may hold only padding, which is minus infinity")
    moved = b.emit(_with_border(move, grid.zero), *(operand.operands[0] for operand in root.operands))
    return grid.emit(b, ops.Dequantize(), moved)


def _always_reads_a_cell(pool: ops.Pool) -> bool:
    sides = ((amount, taps) for pair, taps in zip(pool.padding, pool.window) for amount in pair)
    return set(pool.dilations) == {1} and all(dims.provably_at_most(amount + 1, taps) for amount, taps in sides)


@rule(
    Quantize(Constructor((ops.Reshape, ops.Transpose, ops.Concat))().bind("move").capture("moved"), anything, anything)
)
def quantize_before_move(b: GraphBuilder, root: Value, move: Op, moved: Value) -> Outcome:
    """This puts it in the tail of the layer above."""
    if (grid := Grid.of(root)) is None:
        return decline("there is not one constant scale")
    return b.emit(move, *(grid.emit(b, ops.Quantize(), operand) for operand in moved.operands))


@rule(Quantize(Dequantize(x, anything, anything).capture("numbers").shared(), anything, anything), priority=2)
def cancel_round_trip(b: GraphBuilder, root: Value, x: Value, numbers: Value) -> Outcome:
    return x if Grid.of(root) is not None and Grid.of(root) == Grid.of(numbers) else decline("the grids differ")


@rule(Conv(Dequantize(Pad(x).bind("pad"), anything, anything).capture("numbers").shared(), w).bind("conv"))
def fold_quantized_pad(b: GraphBuilder, x: Value, w: Value, numbers: Value, pad: ops.Pad, conv: ops.Conv) -> Outcome:
    grid = Grid.of(numbers)
    if grid is None or (pad.mode, pad.value) != ("constant", grid.zero) or not pad.grows_only(conv.spatial_axes):
        return decline("the pad is no spatial border of zeros")
    padding = tuple((own[0] + more[0], own[1] + more[1]) for own, more in zip(conv.padding, pad.amounts[2:]))
    return b.emit(replace(conv, padding=padding), grid.emit(b, ops.Dequantize(), x), w)


@rule(Recentred(Recentred(x).shared()), priority=2)
def cancel_recentring(b: GraphBuilder, x: Value) -> Outcome:
    return x


@rule(Recentred(Where(_only_moves).bind("move").capture("moved")).bind("op"))
def recentre_before_move(b: GraphBuilder, op: Recentre, move: Op, moved: Value) -> Outcome:
    return b.emit(_with_border(move, _border(move) + op.shift), *(b.emit(op, operand) for operand in moved.operands))


def rules(byte: DType | None) -> list[Rule]:
    """`byte` is the type that the processor multiplies, if it has one."""

    @rule(Quantize(x, anything, anything) | Dequantize(x, anything, anything), priority=1)
    def use_the_processors_bytes(b: GraphBuilder, root: Value, x: Value) -> Outcome:
        grid = Grid.of(root)
        if byte is None or grid is None or grid.dtype == byte or is_stored(x):
            return decline("these are weights, or have the type already")
        shifted = Grid(byte, grid.scale, grid.zero + Recentre(byte).shift)
        if isinstance(root.op, ops.Quantize):
            return b.emit(Recentre(grid.dtype), shifted.emit(b, ops.Quantize(), x))
        return shifted.emit(b, ops.Dequantize(), b.emit(Recentre(byte), x))

    moving = [dequantize_after_move, quantize_before_move, recentre_before_move, fold_quantized_pad]
    return [*moving, cancel_round_trip, cancel_recentring, use_the_processors_bytes]
