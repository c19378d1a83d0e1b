"""Finding the largest and the smallest elements along an axis."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from netfold.ir import Array, Dim, Guard, Op, TensorType, Value, dtypes, require
from netfold.ops.builder import GraphBuilder
from netfold.ops.composite import Composite
from netfold.ops.lookups import counting
from netfold.ops.movement import require_axes
from netfold.ops.pointwise import widened
from netfold.ops.reduce import reduced_shape


def reaches(b: GraphBuilder, x: Value, extreme: Value) -> Value:
    """Where `x` holds `extreme`, its own maximum or minimum, which is NaN if any element is."""
    found = b.pointwise("equal", x, extreme)
    if not dtypes.is_float(x.dtype):
        return found
    return b.pointwise("or", found, b.pointwise("not", b.pointwise("equal", x, x)))


@dataclass(frozen=True)
class ArgReduce(Composite):
    """The int64 place of the first extreme element, or of the `last`. NaN wins, and the axis stays with size 1."""

    name = "arg_reduce"
    kind: Literal["max", "min"]
    axis: int
    last: bool = False

    @property
    def label(self) -> str:
        return f"arg_{self.kind}"

    def infer(self, *operands: TensorType) -> TensorType:
        (x,) = operands
        require_axes([self.axis], x.rank)
        require(self.kind in ("max", "min"), "there is no such reduction")
        return TensorType(dtypes.INT64, reduced_shape(x.shape, (self.axis,)))

    def guards(self, *operands: TensorType) -> Iterator[Guard]:
        yield Guard(1, "<=", operands[0].shape[self.axis], f"an empty axis has no {self.kind}imum")

    def decompose(self, b: GraphBuilder, *operands: Value) -> Value:
        (x,) = operands
        found = reaches(b, x, b.reduce(self.kind, x, [self.axis]))
        places = counting(b, x.shape[self.axis], self.axis, x.rank)
        if self.last:
            return b.reduce("max", b.select(found, places, 0), [self.axis])
        return b.reduce("min", b.select(found, places, dtypes.highest(dtypes.INT64)), [self.axis])


def sort_keys(x: Array) -> Array:
    """Integers in the order of `x`. Both zeros have one key, and every NaN the highest."""
    if not dtypes.is_float(x.dtype):
        return x
    x = widened(x)
    keys: Array = np.abs(x).view(f"i{x.itemsize}")
    keys *= 1 - 2 * (x < 0).view(np.int8)
    keys[np.isnan(x)] = np.iinfo(keys.dtype).max
    return keys


@dataclass(frozen=True)
class TopK(Op):
    """The `count` largest or smallest elements, best first, and their int64 places.

    Of equal elements the earlier comes first. NaN is larger than every number.
    """

    name = "top_k"
    axis: int
    count: Dim
    largest: bool = True

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        (x,) = operands
        require_axes([self.axis], x.rank)
        require(x.dtype != dtypes.BOOL, "it is not defined for bool")
        shape = (*x.shape[: self.axis], self.count, *x.shape[self.axis + 1 :])
        return x.with_shape(shape), TensorType(dtypes.INT64, shape)

    def guards(self, *operands: TensorType) -> Iterator[Guard]:
        yield Guard(0, "<=", self.count, "a count cannot be negative")
        yield Guard(self.count, "<=", operands[0].shape[self.axis], "it cannot pick more elements than there are")

    def evaluate(self, *operands: Array) -> tuple[Array, ...]:
        (x,) = operands
        assert isinstance(self.count, int)
        keys = np.moveaxis(sort_keys(x), self.axis, -1)
        places = np.moveaxis(_smallest(~keys if self.largest else keys, self.count), -1, self.axis)
        return np.take_along_axis(x, places, self.axis), places


def _smallest(keys: Array, count: int) -> Array:
    """The start of a stable argsort along the last axis, for which only the chosen keys are sorted."""
    if count == 0:
        return np.zeros((*keys.shape[:-1], 0), np.int64)
    limit = np.partition(keys, count - 1)[..., count - 1 : count]
    chosen = keys <= limit
    if np.count_nonzero(chosen) > limit.size * count:  # only the first of the keys at the limit have room
        below, level = keys < limit, keys == limit
        chosen = below | (level & (level.cumsum(-1) <= count - below.sum(-1, keepdims=True)))
    places = (np.flatnonzero(chosen) % keys.shape[-1]).astype(np.int64).reshape(*keys.shape[:-1], count)
    return np.take_along_axis(places, np.argsort(np.take_along_axis(keys, places, -1), stable=True), -1)
