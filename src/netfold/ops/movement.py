"""Ops that move elements without changing them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, get_args

import numpy as np

from netfold.errors import InputError
from netfold.ir import Array, Dim, Guard, Op, Shape, TensorType, dims, dtypes, format_shape, require
from netfold.ir.op import T

Padding: TypeAlias = tuple[tuple[Dim, Dim], ...]
PadMode: TypeAlias = Literal["constant", "reflect", "symmetric", "edge", "wrap"]


def require_axes(axes: Sequence[int], rank: int) -> None:
    valid = list(axes) == sorted(set(axes)) and all(0 <= axis < rank for axis in axes)
    require(valid, f"the axes {list(axes)} must be distinct, ascending and below the rank {rank}")


def are_last(axes: tuple[int, ...], rank: int) -> bool:
    return axes == tuple(range(rank - len(axes), rank))


def negated(amounts: Padding) -> Padding:
    return tuple((-before, -after) for before, after in amounts)


def inverse(order: Sequence[int]) -> tuple[int, ...]:
    """Of a permutation."""
    return tuple(map(order.index, range(len(order))))


def _integers(sizes: Any) -> Any:
    """Marks attributes that `evaluate` may treat as plain integers, since their symbols are bound by then."""
    return sizes


def subscript(array: Array, *index: Any) -> Array:
    """`array[index]`, as an array even where no axis is left."""
    return np.asarray(array[index], array.dtype)


def _not_negative(shape: Shape) -> Iterator[Guard]:
    return (Guard(0, "<=", size, "a size cannot be negative") for size in shape if dims.bounds(size)[0] < 0)


@dataclass(frozen=True)
class Movement(Op):
    """Moves data: where an element goes does not depend on its value or its type."""

    def selected(self, operands: Sequence[T]) -> Sequence[T]:
        return operands[:1]

    def permutable(self, *operands: TensorType) -> int:
        return len(operands) if self.per_axis else 0


@dataclass(frozen=True)
class Rearrangement(Movement):
    """A movement of one operand that adds no element of its own."""


@dataclass(frozen=True)
class Reshape(Rearrangement):
    """The same elements in row-major order. 0 and -1 have no special meaning."""

    name = "reshape"
    shape: Shape

    def infer(self, *operands: TensorType) -> TensorType:
        (x,) = operands
        return x.with_shape(self.shape)

    def guards(self, *operands: TensorType) -> Iterator[Guard]:
        yield from _not_negative(self.shape)
        if operands[0].size != dims.product(self.shape):
            reason = f"a reshape to {format_shape(self.shape)} must keep the number of elements"
            yield Guard(operands[0].size, "==", dims.product(self.shape), reason)

    def evaluate(self, *operands: Array) -> Array:
        return operands[0].reshape(_integers(self.shape))


@dataclass(frozen=True)
class Assume(Rearrangement):
    """The operand itself, typed with sizes that are guarded to equal its own."""

    name = "assume"
    per_axis = ("shape",)
    shape: Shape

    def infer(self, *operands: TensorType) -> TensorType:
        (x,) = operands
        require(x.rank == len(self.shape), f"the shape {format_shape(self.shape)} has another rank")
        return x.with_shape(self.shape)

    def guards(self, *operands: TensorType) -> Iterator[Guard]:
        for axis, (own, assumed) in enumerate(zip(operands[0].shape, self.shape)):
            yield Guard(own, "==", assumed, f"the sizes that meet on axis {axis} must agree")

    def evaluate(self, *operands: Array) -> Array:
        return operands[0]


@dataclass(frozen=True)
class Transpose(Rearrangement):
    """Axis `i` of the result is axis `order[i]` of the operand."""

    name = "transpose"
    order: tuple[int, ...]

    def infer(self, *operands: TensorType) -> TensorType:
        (x,) = operands
        require(sorted(self.order) == list(range(x.rank)), f"{list(self.order)} is no permutation of its axes")
        return x.with_shape(x.shape[axis] for axis in self.order)

    def evaluate(self, *operands: Array) -> Array:
        return operands[0].transpose(self.order)


@dataclass(frozen=True)
class Broadcast(Rearrangement):
    """Repeats axes of size 1. The rank stays."""

    name = "broadcast"
    per_axis = ("shape",)
    shape: Shape

    def infer(self, *operands: TensorType) -> TensorType:
        (x,) = operands
        fits = x.rank == len(self.shape) and all(own in (1, size) for own, size in zip(x.shape, self.shape))
        require(fits, f"it does not broadcast to {format_shape(self.shape)}")
        return x.with_shape(self.shape)

    def guards(self, *operands: TensorType) -> Iterator[Guard]:
        return _not_negative(self.shape)

    def evaluate(self, *operands: Array) -> Array:
        return np.broadcast_to(operands[0], _integers(self.shape))


@dataclass(frozen=True)
class Slice(Rearrangement):
    """On each axis, `shape` elements from index `start`, `step` apart. Nothing is clamped or counted from the end."""

    name = "slice"
    per_axis = ("starts", "shape", "steps")
    starts: Shape
    shape: Shape
    steps: tuple[int, ...]

    def infer(self, *operands: TensorType) -> TensorType:
        (x,) = operands
        require(x.rank == len(self.starts) == len(self.shape) == len(self.steps), "it needs a range for each axis")
        require(all(self.steps), "a step cannot be 0")
        return x.with_shape(self.shape)

    def guards(self, *operands: TensorType) -> Iterator[Guard]:
        yield from _not_negative(self.shape)
        for size, start, count, step in zip(operands[0].shape, self.starts, self.shape, self.steps):
            last = start + (count - 1) * step
            yield Guard(0, "<=", start if step > 0 else last, "a slice must stay inside its operand")
            yield Guard(last if step > 0 else start, "<=", size - 1, "a slice must stay inside its operand")

    def evaluate(self, *operands: Array) -> Array:
        ranges = zip(_integers(self.starts), _integers(self.shape), self.steps)
        from_starts = subscript(operands[0], *(slice(start, None, step) for start, _, step in ranges))
        return subscript(from_starts, *map(slice, self.shape))


@dataclass(frozen=True)
class Concat(Movement):
    name = "concat"
    axis: int

    def selected(self, operands: Sequence[T]) -> Sequence[T]:
        return operands

    def permutable(self, *operands: TensorType) -> int:
        return len(operands)

    def infer(self, *operands: TensorType) -> TensorType:
        require(bool(operands), "it needs an operand")
        first, axis = operands[0], self.axis
        require_axes([axis], first.rank)
        require(all(part.rank == first.rank for part in operands), "the operands differ in rank")
        others = {(part.dtype, part.shape[:axis], part.shape[axis + 1 :]) for part in operands}
        require(len(others) == 1, f"the operands may differ only along axis {axis}")
        length: Dim = sum(part.shape[axis] for part in operands)
        return first.with_shape(dims.with_size(first.shape, axis, length))

    def evaluate(self, *operands: Array) -> Array:
        return np.concatenate(operands, self.axis)


@dataclass(frozen=True)
class Pad(Movement):
    """Signed amounts before and after each axis. Negative ones crop first, and the rest pad what is left."""

    name = "pad"
    per_axis = ("amounts",)
    amounts: Padding
    mode: PadMode = "constant"
    value: float = 0

    @property
    def crops(self) -> Padding:
        return tuple((dims.maximum(-before, 0), dims.maximum(-after, 0)) for before, after in self.amounts)

    @property
    def borders(self) -> Padding:
        return tuple((dims.maximum(before, 0), dims.maximum(after, 0)) for before, after in self.amounts)

    def kept(self, shape: Shape) -> Shape:
        """What is left of `shape` after the crops."""
        return tuple(size - before - after for size, (before, after) in zip(shape, self.crops))

    def grows_only(self, axes: Sequence[int]) -> bool:
        """Whether this provably crops nothing and touches no axis outside `axes`."""
        return all(
            dims.provably_at_most(0, amount) if axis in axes else amount == 0
            for axis, pair in enumerate(self.amounts)
            for amount in pair
        )

    def infer(self, *operands: TensorType) -> TensorType:
        (x,) = operands
        require(len(self.amounts) == x.rank, "it needs two amounts for each axis")
        require(self.mode in get_args(PadMode), f"the mode {self.mode!r} is unknown")
        holds = not dtypes.is_integer(x.dtype) or dtypes.lowest(x.dtype) <= self.value <= dtypes.highest(x.dtype)
        require(holds, f"{x.dtype.name} cannot hold the value {self.value}")
        return x.with_shape(size + before + after for size, (before, after) in zip(x.shape, self.amounts))

    def guards(self, *operands: TensorType) -> Iterator[Guard]:
        for size, crop, border in zip(operands[0].shape, self.crops, self.borders):
            yield Guard(crop[0] + crop[1], "<=", size, "a pad cannot crop more than there is")
            if self.mode != "constant":
                needed = dims.minimum(border[0] + border[1], 1)
                yield Guard(needed, "<=", size - crop[0] - crop[1], f"{self.mode} padding needs an element to repeat")

    def evaluate(self, *operands: Array) -> Array:
        (x,) = operands
        kept = subscript(x, *(slice(before, size - after) for size, (before, after) in zip(x.shape, self.crops)))
        if not x.ndim:
            return kept
        if self.mode == "constant":
            return np.pad(kept, _integers(self.borders), constant_values=np.array(self.value, x.dtype))
        return np.pad(kept, _integers(self.borders), self.mode)


@dataclass(frozen=True)
class Gather(Movement):
    """Replaces `axis` by the axes of the indices. A negative index counts from the end; one out of range fails."""

    name = "gather"
    axis: int

    def permutable(self, *operands: TensorType) -> int:
        return operands[1].rank == 1

    def infer(self, *operands: TensorType) -> TensorType:
        x, indices = operands
        require_axes([self.axis], x.rank)
        require(dtypes.is_integer(indices.dtype), "the indices must be integers")
        return x.with_shape(x.shape[: self.axis] + indices.shape + x.shape[self.axis + 1 :])

    def evaluate(self, *operands: Array) -> Array:
        x, indices = operands
        return subscript(x, *[slice(None)] * self.axis, checked_indices(indices, x.shape[self.axis]))


def checked_indices(indices: Array, size: int, from_end: bool = True) -> Array:
    """`indices` as int64 from 0 to `size - 1`."""
    outside = (indices < -size * from_end) | (indices >= size)
    if outside.any():
        raise InputError(f"the index {indices[outside].flat[0]} is out of range for an axis of size {size}")
    wide = indices.astype(np.int64)
    return np.where(wide < 0, wide + size, wide)
