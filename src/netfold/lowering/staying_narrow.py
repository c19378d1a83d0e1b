"""Keeping activations in 8 bits between layers, and in the one 8-bit type that the processor multiplies."""

from __future__ import annotations

from dataclasses import replace

from netfold import ops
from netfold.ir import DType, Op, Value, dims
from netfold.lowering.narrow import Recentre
from netfold.ops import GraphBuilder
from netfold.ops.quant_params import QuantParams
from netfold.ops.stored import is_stored
from netfold.passes.patterns import Constructor, anything, x
from netfold.passes.quantized import Dequantize, Quantize, fold_quantized_pad
from netfold.rewrite import Outcome, Rule, Where, decline, rule

Recentred = Constructor(Recentre)


def _only_moves(value: Value) -> bool:
    """On all of its operands, and without making more elements to convert."""
    takes_all = bool(value.selected) and len(value.selected) == len(value.operands)
    return takes_all and isinstance(value.op, ops.Movement | ops.Pool) and not isinstance(value.op, ops.Broadcast)


def _with_border(move: Op, value: float) -> Op:
    return replace(move, value=value) if isinstance(move, ops.Pad) and move.mode == "constant" else move


def _border(move: Op) -> float:
    return move.value if isinstance(move, ops.Pad) else 0


@rule(Where(_only_moves).bind("move"))
def dequantize_after_move(b: GraphBuilder, root: Value, move: Op) -> Outcome:
    distinct = {
        QuantParams.per_tensor(operand) if isinstance(operand.op, ops.Dequantize) else None for operand in root.operands
    }
    params = distinct.pop()
    if distinct or params is None or _border(move) != 0 or is_stored(root.operands[0]):
        return decline("the operands are not dequantized alike, or the border is not zero")
    if isinstance(move, ops.Pool) and not _always_reads_a_cell(move):
        return decline("a window may hold only padding, which is minus infinity")
    moved = b.emit(_with_border(move, params.zero), *(operand.operands[0] for operand in root.operands))
    return params.emit(b, ops.Dequantize, moved)


def _always_reads_a_cell(pool: ops.Pool) -> bool:
    sides = ((amount, taps) for pair, taps in zip(pool.padding, pool.window) for amount in pair)
    return set(pool.dilations) == {1} and all(dims.provably_at_most(amount + 1, taps) for amount, taps in sides)


@rule(
    Quantize(Constructor((ops.Reshape, ops.Transpose, ops.Concat))().bind("move").capture("moved"), anything, anything)
)
def quantize_before_move(b: GraphBuilder, root: Value, move: Op, moved: Value) -> Outcome:
    """This puts it in the epilogue of the layer above."""
    if (params := QuantParams.per_tensor(root)) is None:
        return decline("there is not one constant scale")
    return b.emit(move, *(params.emit(b, ops.Quantize, operand) for operand in moved.operands))


@rule(Quantize(Dequantize(x, anything, anything).capture("numbers").shared(), anything, anything), priority=2)
def cancel_round_trip(b: GraphBuilder, root: Value, x: Value, numbers: Value) -> Outcome:
    params = QuantParams.per_tensor(root)
    return x if params and params == QuantParams.per_tensor(numbers) else decline("the parameters differ")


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
        params = QuantParams.per_tensor(root)
        if byte is None or params is None or params.dtype == byte or is_stored(x):
            return decline("these are weights, or have the type already")
        shifted = params.in_bytes(byte)
        if isinstance(root.op, ops.Quantize):
            return b.emit(Recentre(params.dtype), shifted.emit(b, ops.Quantize, x))
        return shifted.emit(b, ops.Dequantize, b.emit(Recentre(byte), x))

    moving = [dequantize_after_move, quantize_before_move, recentre_before_move, fold_quantized_pad]
    return [*moving, cancel_round_trip, cancel_recentring, use_the_processors_bytes]
