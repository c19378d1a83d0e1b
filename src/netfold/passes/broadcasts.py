"""Broadcasting as late as possible, so that work and constants stay small.

These rules outrank constant folding, which would write a small broadcast constant out in full.
"""

from __future__ import annotations

from netfold import ops
from netfold.ir import Op, Value
from netfold.ops import GraphBuilder
from netfold.ops.constants import unbroadcast
from netfold.passes.axes import reshaped_compactly
from netfold.passes.patterns import Assume, Broadcast, Elementwise, Reshape, Slice, Transpose, x
from netfold.rewrite import Outcome, decline, rule

_repeated = Broadcast(x).capture("repeated").shared()


@rule(Broadcast(_repeated) | Assume(_repeated), priority=2)
def merge_broadcasts(b: GraphBuilder, root: Value, x: Value, repeated: Value) -> Outcome:
    assumed = repeated.shape if isinstance(root.op, ops.Broadcast) else root.shape
    return b.broadcast(b.assume(x, (1 if own == 1 else size for own, size in zip(x.shape, assumed))), root.shape)


@rule(Reshape(_repeated), priority=2)
def reshape_before_broadcast(b: GraphBuilder, root: Value, x: Value, repeated: Value) -> Outcome:
    shape = reshaped_compactly(x.shape, repeated.shape, root.shape)
    if shape is None:
        return decline("the reshape joins a repeated axis with one that is not")
    return b.broadcast(b.reshape(x, shape), root.shape)


@rule(Transpose(_repeated).bind("transpose"), priority=2)
def transpose_before_broadcast(b: GraphBuilder, root: Value, x: Value, transpose: ops.Transpose) -> Outcome:
    return b.broadcast(b.transpose(x, transpose.order), root.shape)


@rule(Slice(_repeated).bind("cut"), priority=2)
def slice_before_broadcast(b: GraphBuilder, root: Value, x: Value, cut: ops.Slice) -> Outcome:
    ranges = zip(cut.starts, cut.shape, cut.steps)
    starts, shape, steps = zip(*((0, 1, 1) if size == 1 else taken for size, taken in zip(x.shape, ranges)))
    return b.broadcast(b.slice(x, starts, shape, steps), root.shape)


@rule(Elementwise().bind("op"), priority=2)
def compute_before_broadcast(b: GraphBuilder, root: Value, op: Op) -> Outcome:
    """Along an axis on which every operand is repeated, so is the result."""
    compact = [unbroadcast(operand) for operand in root.operands]
    shape = tuple(1 if all(part.shape[axis] == 1 for part in compact) else size for axis, size in enumerate(root.shape))
    if shape == root.shape:
        return decline("no axis is repeated in every operand")
    return b.broadcast(b.emit(op, *(b.broadcast(part, shape) for part in compact)), root.shape)


RULES = (
    merge_broadcasts,
    reshape_before_broadcast,
    transpose_before_broadcast,
    slice_before_broadcast,
    compute_before_broadcast,
)
