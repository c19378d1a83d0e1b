"""Recognising indices that are evenly spaced along each axis, so that a gather can become a slice."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

import numpy as np

from netfold import ops
from netfold.ir import Array, Dim, Shape, Value, dims, dtypes
from netfold.passes.axes import reshape_groups

_DEEPEST_SUM = 12  # ops between a count and the gather that it indexes


@dataclass(frozen=True)
class Strided:
    """The indices `start + sum(strides[axis] * place[axis])`. An axis of size 1 has the stride 0."""

    start: Dim
    strides: Shape

    @property
    def is_forward(self) -> bool:
        """Whether no index is below 0, where it would count from the end."""
        return all(dims.provably_at_most(0, number) for number in (self.start, *self.strides))


def strided_indices(value: Value, depth: int = 0) -> Strided | None:
    """Follows the sums and multiples of counts with which models index by position."""
    op, found = value.op, None
    if depth > _DEEPEST_SUM or value.dtype not in (dtypes.INT32, dtypes.INT64):
        return None
    if isinstance(op, ops.Iota):
        found = Strided(0, (1,))
    elif isinstance(op, ops.Constant):
        found = _of_constant(op.tensor.array)
    elif isinstance(op, ops.Sizes) and len(op.elements) == 1:
        found = Strided(op.elements[0], (0,) * value.rank)
    elif isinstance(op, ops.Gather) and isinstance(value.operands[0].op, ops.Iota):
        inner = strided_indices(value.operands[1], depth + 1)
        found = inner if inner and inner.is_forward else None
    elif isinstance(op, ops.Broadcast | ops.Assume | ops.Cast | ops.Reshape | ops.Slice | ops.Pointwise):
        parts = [part for operand in value.operands if (part := strided_indices(operand, depth + 1))]
        found = _combined(value, parts) if len(parts) == len(value.operands) else None
    return found and Strided(found.start, tuple(0 if n == 1 else step for n, step in zip(value.shape, found.strides)))


def _of_constant(array: Array) -> Strided | None:
    if not array.size:
        return None
    start = int(array.flat[0])
    strides = [int(array.take(min(1, size - 1), axis).flat[0]) - start for axis, size in enumerate(array.shape)]
    places: list[Array] = list(np.indices(array.shape, sparse=True))
    expected = start + sum(stride * place for stride, place in zip(strides, places))
    return Strided(start, tuple(strides)) if (array == expected).all() else None


def _combined(value: Value, parts: list[Strided]) -> Strided | None:
    op, first, last = value.op, parts[0], parts[-1]
    if isinstance(op, ops.Slice):
        start = first.start + sum(stride * begin for stride, begin in zip(first.strides, op.starts))
        return Strided(start, tuple(stride * step for stride, step in zip(first.strides, op.steps)))
    if isinstance(op, ops.Reshape):
        return reshaped(first, value.operands[0].shape, value.shape)
    if not isinstance(op, ops.Pointwise):
        return first
    if op.function == "add":
        return Strided(first.start + last.start, tuple(a + b for a, b in zip(first.strides, last.strides)))
    for indices, factor in ((first, last), (last, first)):
        if op.function == "mul" and all(stride == 0 for stride in factor.strides):
            return Strided(indices.start * factor.start, tuple(stride * factor.start for stride in indices.strides))
    return None


def reshaped(indices: Strided, before: Shape, after: Shape) -> Strided | None:
    groups = reshape_groups(before, after)
    strides: list[Dim] = [0] * len(after)
    for old, new in groups or ():
        if any(
            indices.strides[outer] != indices.strides[inner] * before[inner] for outer, inner in itertools.pairwise(old)
        ):
            return None
        for axis in new:
            strides[axis] = indices.strides[old[-1]] * dims.product(after[axis + 1 : new[-1] + 1])
    return None if groups is None else Strided(indices.start, tuple(strides))
