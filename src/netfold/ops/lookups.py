"""Reading and writing elements at places that a tensor gives. A negative index counts from the end; a bad one fails."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias, get_args

import numpy as np

from netfold.errors import GraphError
from netfold.ir import Array, Dim, Guard, Op, TensorType, Value, dims, dtypes, require
from netfold.ops.builder import GraphBuilder, broadcast_shapes
from netfold.ops.composite import Composite
from netfold.ops.movement import checked_indices, require_axes
from netfold.ops.pointwise import widened

ScatterKind: TypeAlias = Literal["none", "add", "mul", "max", "min"]
_COMBINE = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def counting(b: GraphBuilder, length: Dim, axis: int, rank: int) -> Value:
    """0, 1, ... along `axis`, with size 1 on the other axes."""
    return b.reshape(b.iota(length), (length if place == axis else 1 for place in range(rank)))


def coordinates(b: GraphBuilder, components: Sequence[Value]) -> Value:
    """One index for each axis, broadcast together and stacked along a new last axis."""
    shape = broadcast_shapes(*(component.shape for component in components))
    return b.concat([b.unsqueeze(b.broadcast(b.cast(part, dtypes.INT64), shape), [-1]) for part in components], -1)


def coordinate_length(indices: TensorType) -> int:
    require(dtypes.is_integer(indices.dtype) and indices.rank > 0, "the indices must be integers, along some axis")
    length = indices.shape[-1]
    if not isinstance(length, int):
        raise GraphError("the last size of the indices must be fixed")
    return length


def _checked(b: GraphBuilder, indices: Value, size: Dim) -> Value:
    """As int64 from 0 to `size - 1`. A bad index must fail here, since in a sum of offsets it could pass."""
    return b.gather(b.iota(size), indices, 0)


def _gather_leading(b: GraphBuilder, x: Value, components: Sequence[Value]) -> Value:
    """`x[components]` in NumPy's sense, as one gather. The components are in range."""
    offsets = components[0]
    for component, size in zip(components[1:], x.shape[1:]):
        offsets = b.add(b.mul(offsets, size), component)
    count = len(components)
    return b.gather(b.reshape(x, (dims.product(x.shape[:count]), *x.shape[count:])), offsets, 0)


@dataclass(frozen=True)
class GatherND(Composite):
    """Each vector along the last axis of the indices picks a slice, among the axes that follow the batch axes."""

    name = "gather_nd"
    widens = False
    batch_rank: int = 0

    def infer(self, *operands: TensorType) -> TensorType:
        x, indices = operands
        length, batch = coordinate_length(indices), self.batch_rank
        require(0 <= batch < min(x.rank, indices.rank), f"they cannot share {batch} batch axes")
        require(x.shape[:batch] == indices.shape[:batch], "the batch axes differ")
        require(1 <= length <= x.rank - batch, f"it has no {length} axes to index")
        return x.with_shape(indices.shape[:-1] + x.shape[batch + length :])

    def decompose(self, b: GraphBuilder, *operands: Value) -> Value:
        x, indices = operands
        rank = indices.rank - 1
        components = [counting(b, x.shape[axis], axis, rank) for axis in range(self.batch_rank)]
        for place in range(coordinate_length(indices.type)):
            column = b.squeeze(b.slice_axis(indices, rank, place, 1), [rank])
            components.append(_checked(b, column, x.shape[self.batch_rank + place]))
        return _gather_leading(b, x, components)


@dataclass(frozen=True)
class _ByElement(Composite):
    """Each index stands for its own place, but for its value along `axis`."""

    widens = False
    axis: int

    def _check(self, x: TensorType, indices: TensorType) -> None:
        require_axes([self.axis], x.rank)
        require(dtypes.is_integer(indices.dtype), "the indices must be integers")
        require(indices.rank == x.rank, "the indices must have the rank of the data")

    def guards(self, *operands: TensorType) -> Iterator[Guard]:
        for axis, (size, used) in enumerate(zip(operands[0].shape, operands[1].shape)):
            if axis != self.axis:
                yield Guard(used, "<=", size, f"the indices cannot be longer than the data on axis {axis}")

    def _components(self, b: GraphBuilder, indices: Value) -> list[Value]:
        sizes = enumerate(indices.shape)
        return [indices if axis == self.axis else counting(b, size, axis, indices.rank) for axis, size in sizes]


@dataclass(frozen=True)
class GatherElements(_ByElement):
    name = "gather_elements"

    def infer(self, *operands: TensorType) -> TensorType:
        x, indices = operands
        self._check(x, indices)
        return x.with_shape(indices.shape)

    def decompose(self, b: GraphBuilder, *operands: Value) -> Value:
        x, indices = operands
        return _gather_leading(b, x, self._components(b, _checked(b, indices, x.shape[self.axis])))


@dataclass(frozen=True)
class ScatterND(Op):
    """A copy of the data, in which each vector along the last axis of the indices picks a slice to update.

    Updates of one place are combined by `reduction`, and with "none" the last one stays.
    """

    name = "scatter_nd"
    reduction: ScatterKind = "none"

    def infer(self, *operands: TensorType) -> TensorType:
        x, indices, updates = operands
        length = coordinate_length(indices)
        require(self.reduction in get_args(ScatterKind), "there is no such reduction")
        require(length <= x.rank, f"it has no {length} axes to index")
        expected = x.with_shape(indices.shape[:-1] + x.shape[length:])
        require(updates == expected, f"the updates must be {expected}")
        return x

    def evaluate(self, *operands: Array) -> Array:
        x, indices, updates = operands
        length, count = indices.shape[-1], math.prod(indices.shape[:-1])
        offsets = np.zeros(count, np.int64)
        for column, size in zip(indices.reshape(count, length).T, x.shape):
            offsets = offsets * size + checked_indices(column, size)
        result = np.array(x if self.reduction == "none" else widened(x), order="C")
        slices = result.reshape(math.prod(x.shape[:length]), *x.shape[length:])
        updates = updates.reshape(count, *x.shape[length:]).astype(result.dtype, copy=False)
        if self.reduction == "none":
            slices[offsets] = updates
        else:
            _COMBINE[self.reduction].at(slices, offsets, updates)
        return result.astype(x.dtype, copy=False)


@dataclass(frozen=True)
class ScatterElements(_ByElement):
    name = "scatter_elements"
    reduction: ScatterKind = "none"

    def infer(self, *operands: TensorType) -> TensorType:
        x, indices, updates = operands
        self._check(x, indices)
        require(self.reduction in get_args(ScatterKind), "there is no such reduction")
        require(updates == x.with_shape(indices.shape), f"the updates must be {x.with_shape(indices.shape)}")
        return x

    def decompose(self, b: GraphBuilder, *operands: Value) -> Value:
        x, indices, updates = operands
        return b.emit(ScatterND(self.reduction), x, coordinates(b, self._components(b, indices)), updates)
