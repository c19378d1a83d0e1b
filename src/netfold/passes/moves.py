"""Merging and cancelling reshapes and transposes, and taking them out of the way of arithmetic."""

from __future__ import annotations

from netfold import ops
from netfold.ir import Op, Value
from netfold.ops import GraphBuilder
from netfold.ops.constants import unbroadcast
from netfold.passes.axes import order_before_reshape, reshaped_compactly
from netfold.passes.patterns import Assume, Constructor, Elementwise, Reshape, Transpose, is_constant, x
from netfold.rewrite import Outcome, Where, decline, rule

_DEEPEST_SINK = 4  # moves that one op may pass, which keeps the work linear in a long chain of them


@rule(Constructor((ops.Reshape, ops.Assume, ops.Broadcast, ops.Cast, ops.Concat))(x), priority=3)
def drop_idle_move(b: GraphBuilder, root: Value, x: Value) -> Outcome:
    return x if x.type == root.type else decline("the type changes")


@rule(Reshape(Reshape(x).shared()) | Assume(Reshape(x).shared()))
def merge_reshapes(b: GraphBuilder, root: Value, x: Value) -> Outcome:
    return b.reshape(x, root.shape)


@rule(Assume(Assume(x).shared()))
def merge_assumptions(b: GraphBuilder, root: Value, x: Value) -> Outcome:
    return b.assume(x, root.shape)


@rule(Transpose(Transpose(x).bind("inner").shared()).bind("outer"), priority=1)
def merge_transposes(b: GraphBuilder, x: Value, inner: ops.Transpose, outer: ops.Transpose) -> Outcome:
    return b.transpose(x, (inner.order[axis] for axis in outer.order))


@rule(Transpose(x).bind("transpose"))
def transpose_as_reshape(b: GraphBuilder, root: Value, x: Value, transpose: ops.Transpose) -> Outcome:
    """Axes of size 1 can move without moving an element."""
    moved = [axis for axis in transpose.order if x.shape[axis] != 1]
    return b.reshape(x, root.shape) if moved == sorted(moved) else decline("the elements change places")


@rule(
    Reshape(Transpose(Reshape(x).capture("reshaped").shared()).bind("transpose"))
    | Transpose(Reshape(Transpose().capture("x")).capture("reshaped")).bind("transpose")
)
def transpose_before_reshape(
    b: GraphBuilder, root: Value, x: Value, reshaped: Value, transpose: ops.Transpose
) -> Outcome:
    """Of three alternating moves, two become neighbours and merge."""
    order = order_before_reshape(x.shape, reshaped.shape, transpose.order)
    if order is None:
        return decline("the transpose separates axes that the reshape made from one")
    return b.reshape(b.transpose(x, order), root.shape)


def _moves_above(value: Value) -> int:
    count = 0
    while isinstance(value.op, ops.Reshape | ops.Transpose) and count <= _DEEPEST_SINK:
        value, count = value.operands[0], count + 1
    return count


def _before_move(b: GraphBuilder, constant: Value, move: Op | None, source: Value) -> Value | None:
    """The constant that `move` would turn into `constant`, if it is as compact."""
    compact = unbroadcast(constant)
    if isinstance(move, ops.Transpose):
        return b.broadcast(b.transpose(compact, map(move.order.index, range(source.rank))), source.shape)
    shape = reshaped_compactly(compact.shape, constant.shape, source.shape)
    return None if shape is None else b.broadcast(b.reshape(compact, shape), source.shape)


_movable = Where(is_constant) | Reshape() | Transpose()


@rule((Elementwise(_movable) | Elementwise(_movable, _movable) | Elementwise(*[_movable] * 3)).bind("op"), priority=-1)
def sink_move_below_elementwise(b: GraphBuilder, root: Value, op: Op) -> Outcome:
    """This puts a bias or an activation directly on the layer that it belongs to, and lets moves meet and merge."""
    moved = [operand for operand in root.operands if not is_constant(operand)]
    if len({(operand.op, operand.operands[0].shape) for operand in moved}) != 1:
        return decline("the operands are not moved alike")
    move, source = moved[0].op, moved[0].operands[0]
    if max(map(_moves_above, moved)) > _DEEPEST_SINK:
        return decline("too many moves lie above")
    if isinstance(move, ops.Transpose) and root.dtype.itemsize > root.operands[-1].dtype.itemsize:
        return decline("the transpose would move more bytes")
    found = [value.operands[0] if value in moved else _before_move(b, value, move, source) for value in root.operands]
    operands = [value for value in found if value is not None]
    if len(operands) < len(found):
        return decline("a constant would have to be written out in full")
    assert move is not None
    return b.emit(move, b.emit(op, *operands))


RULES = (
    drop_idle_move,
    merge_reshapes,
    merge_assumptions,
    merge_transposes,
    transpose_as_reshape,
    transpose_before_reshape,
    sink_move_below_elementwise,
)
