"""Simplifying slices, concats, and gathers that are slices."""

from __future__ import annotations

import numpy as np

from netfold import ops
from netfold.ir import Value, dims
from netfold.ops import GraphBuilder
from netfold.ops.constants import constant_array
from netfold.ops.progressions import progression
from netfold.passes.patterns import Concat, Gather, Slice, constant, x
from netfold.rewrite import Outcome, Readers, decline, rule

_WIDEST_CONCAT = 64  # operands; without a limit, long chains and many slices would take quadratic time


@rule(Slice(x).bind("cut"), priority=3)
def drop_whole_slice(b: GraphBuilder, x: Value, cut: ops.Slice) -> Outcome:
    axes = zip(x.shape, cut.starts, cut.shape, cut.steps)
    if all(start == 0 and count == size and (step == 1 or size == 1) for size, start, count, step in axes):
        return x
    return decline("the slice leaves out or reorders elements")


@rule(Slice(Slice(x).bind("inner").shared()).bind("outer"))
def merge_slices(b: GraphBuilder, x: Value, inner: ops.Slice, outer: ops.Slice) -> Outcome:
    starts = (first + second * step for first, second, step in zip(inner.starts, outer.starts, inner.steps))
    return b.slice(x, starts, outer.shape, (first * second for first, second in zip(inner.steps, outer.steps)))


@rule(Slice(Concat().bind("concat").capture("joined").shared()).bind("cut"))
def slice_one_concat_operand(b: GraphBuilder, joined: Value, concat: ops.Concat, cut: ops.Slice) -> Outcome:
    axis = concat.axis
    start, span = cut.starts[axis], (cut.shape[axis] - 1) * cut.steps[axis]
    for part in joined.operands[:_WIDEST_CONCAT]:
        if all(
            dims.provably_at_most(0, at) and dims.provably_at_most(at + 1, part.shape[axis])
            for at in (start, start + span)
        ):
            return b.slice(part, dims.with_size(cut.starts, axis, start), cut.shape, cut.steps)
        start = start - part.shape[axis]
    return decline("the slice is not provably inside one operand")


@rule(Concat().bind("concat"))
def drop_empty_concat_operands(b: GraphBuilder, root: Value, concat: ops.Concat) -> Outcome:
    parts = [part for part in root.operands if part.shape[concat.axis] != 0]
    if len(parts) == len(root.operands):
        return decline("no operand is provably empty")
    return b.concat(parts or root.operands[:1], concat.axis)


@rule(Concat().bind("concat"))
def flatten_concats(b: GraphBuilder, root: Value, readers: Readers, concat: ops.Concat) -> Outcome:
    """An inner concat that is also read elsewhere stays, since it is written anyway."""
    parts: list[Value] = []
    for part in root.operands:
        nested = part.op == concat and all(reader is root.node for reader in readers(part))
        parts += part.operands if nested else [part]
    if not len(root.operands) < len(parts) <= _WIDEST_CONCAT:
        return decline("no operand is a short concat of its own along the same axis")
    return b.concat(parts, concat.axis)


@rule(Gather(x, constant("indices")).bind("gather"))
def gather_as_slice(b: GraphBuilder, root: Value, x: Value, indices: Value, gather: ops.Gather) -> Outcome:
    """On a symbolic axis, the slice's guard refuses the sizes at which the gather would fail."""
    array, size = constant_array(indices), x.shape[gather.axis]
    if array is None or array.size == 0:
        return decline("there is no fixed list of indices")
    low, high, (_, largest) = int(array.min()), int(array.max()), dims.bounds(size)
    if low < -largest or high >= largest:
        return decline("an index is out of range")
    found = progression(b.constant(array.astype(np.int64) % size) if isinstance(size, int) else indices, size)
    if found is None:
        return decline("the indices are not evenly spaced, or count from both ends of a symbolic axis")
    return b.reshape(b.slice_axis(x, gather.axis, *found), root.shape)


RULES = (
    drop_whole_slice,
    merge_slices,
    slice_one_concat_operand,
    drop_empty_concat_operands,
    flatten_concats,
    gather_as_slice,
)
