"""Indices of formats in which a negative one is an error, and does not count from the end."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from netfold.ir import Array, Dim, Shape, TensorType, Value, dims, dtypes, require
from netfold.ops.builder import GraphBuilder
from netfold.ops.composite import Composite
from netfold.ops.constants import size_array, unbroadcast
from netfold.ops.movement import checked_indices
from netfold.ops.progressions import progression


@dataclass(frozen=True)
class StrictIndices(Composite):
    """The operand itself. An element below 0, or as large as its size, fails.

    There is one size for all elements, or one for each place along the last axis.
    """

    name = "strict_indices"
    widens = False
    sizes: Shape

    def infer(self, *operands: TensorType) -> TensorType:
        (indices,) = operands
        require(dtypes.is_integer(indices.dtype), "the indices must be integers")
        require(len(self.sizes) == 1 or indices.shape[-1:] == (len(self.sizes),), "it needs a size for each coordinate")
        return indices

    def decompose(self, b: GraphBuilder, *operands: Value) -> Value:
        """Each index looks up a 0 to add to itself. Without its sign, a negative one is too large for that."""
        (indices,) = operands
        result = indices
        for place, size in enumerate(self.sizes):
            column = indices if len(self.sizes) == 1 else b.slice_axis(indices, indices.rank - 1, place, 1)
            result = b.add(result, b.gather(b.full((size,), 0, indices.dtype), b.cast(column, np.uint64), 0))
        return result

    def evaluate(self, *operands: Array) -> tuple[Array, ...]:
        (indices,) = operands
        for place, size in enumerate(self.sizes):
            column = indices if len(self.sizes) == 1 else indices[..., place]
            checked_indices(column, dims.evaluate(size, {}), from_end=False)
        return (indices,)


def strict(b: GraphBuilder, indices: Value, size: Dim) -> Value:
    """Indices into an axis of `size`, of which a negative one fails the run."""
    compact = unbroadcast(indices)
    if _never_negative(compact, size):
        return indices
    return b.broadcast(b.emit(StrictIndices((size,)), compact), indices.shape)


def strict_coordinates(b: GraphBuilder, indices: Value, shape: Shape) -> Value:
    """Likewise for vectors along the last axis, which index the leading axes of `shape`."""
    length = indices.shape[-1] if indices.rank else 0
    if not isinstance(length, int) or not 0 < length <= len(shape) or _never_negative(unbroadcast(indices), shape[0]):
        return indices
    return b.emit(StrictIndices(shape[:length]), indices)


def _never_negative(indices: Value, size: Dim) -> bool:
    """Sizes and counts are taken on trust, so that what is computed from shapes stays foldable."""
    if indices.dtype.kind != "i" or indices.type.size == 0:
        return True
    if (known := size_array(indices)) is not None:
        return not any(isinstance(index, int) and index < 0 for index in known.flat)
    return progression(indices, size) is not None
