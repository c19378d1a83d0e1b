"""Building graphs with NumPy's conventions: implicit broadcasts, plain numbers and negative axes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from netfold import limits
from netfold.errors import GraphError
from netfold.ir import (
    Array,
    Builder,
    Dim,
    DType,
    Expr,
    Guard,
    Op,
    Shape,
    Tensor,
    TensorType,
    Value,
    dims,
    dtypes,
    require,
)
from netfold.ir.types import format_shape
from netfold.ops.constants import Constant, Iota, Sizes
from netfold.ops.folding import fold_constants, fold_sizes
from netfold.ops.matmul import MatMul
from netfold.ops.movement import Assume, Broadcast, Concat, Gather, Pad, PadMode, Reshape, Slice, Transpose
from netfold.ops.pointwise import Cast, Pointwise
from netfold.ops.reduce import Reduce, ReduceKind

Operand: TypeAlias = Value | float | Expr


def positive_axis(axis: int, rank: int) -> int:
    require(-rank <= axis < rank, f"the axis {axis} is out of range for rank {rank}")
    return axis % rank


def positive_axes(axes: Iterable[int], rank: int) -> tuple[int, ...]:
    """Counted from the front, distinct and ascending."""
    return tuple(sorted({positive_axis(axis, rank) for axis in axes}))


def simplest(sizes: Iterable[Dim]) -> Dim:
    """Of sizes that must be equal, the one to go on with."""
    return min(sizes, key=lambda size: (isinstance(size, Expr), len(str(size)), str(size)))


def broadcast_shapes(*shapes: Shape) -> Shape:
    """Where different symbolic sizes meet they are taken to be equal; `GraphBuilder.broadcast` guards that."""
    rank = max(map(len, shapes))
    result = []
    for column in zip(*((1,) * (rank - len(shape)) + shape for shape in shapes)):
        sizes = {size for size in column if size != 1} or {1}
        if sum(isinstance(size, int) for size in sizes) > 1:
            raise GraphError(f"the shapes {' and '.join(map(format_shape, shapes))} do not broadcast")
        result.append(simplest(sizes))
    return tuple(result)


def _held(numbers: ArrayLike | Sequence[Dim], dtype: DTypeLike | None) -> Array:
    """Too large a float becomes infinite, but an integer type must hold its numbers."""
    try:
        with np.errstate(over="ignore"):
            return np.asarray(numbers, dtype)
    except (OverflowError, ValueError) as error:
        raise GraphError(f"a number does not fit {np.dtype(dtype).name} ({error})") from None


class GraphBuilder(Builder):
    """Emits canonical ops. It folds constants and sizes as it goes, and emits nothing for a move that moves nothing."""

    def fold(self, op: Op, operands: tuple[Value, ...], results: tuple[TensorType, ...]) -> tuple[Value, ...] | None:
        arrays = fold_constants(op, operands, results)
        if arrays is not None:
            return tuple(self.broadcast(self.constant(array), result.shape) for array, result in zip(arrays, results))
        sizes = fold_sizes(op, operands, results[0])
        return None if sizes is None else (self.sizes(sizes, results[0].dtype),)

    def constant(self, array: ArrayLike, dtype: DTypeLike | None = None) -> Value:
        return self.emit(Constant(Tensor(_held(array, dtype))))

    def sizes(self, elements: ArrayLike | Dim | Sequence[Dim], dtype: DType = dtypes.INT64) -> Value:
        """An integer tensor from one size, or from a sequence or object array of them."""
        array = np.array(elements, object)
        flat = tuple(size if isinstance(size, Expr) else int(size) for size in array.flat)
        if dims.static(flat) is not None:
            return self.constant(_held(flat, np.int64).astype(dtype).reshape(array.shape))
        if dtype == dtypes.INT32:
            for size in flat:
                self.guard(Guard(size, "<=", dims.LARGEST_SIZE, "a size must fit in int32"))
                self.guard(Guard(-dims.LARGEST_SIZE - 1, "<=", size, "a size must fit in int32"))
        return self.emit(Sizes(flat, array.shape, dtype))

    def scalar(self, number: float | Expr, dtype: DType) -> Value:
        return self.cast(self.sizes(number), dtype) if isinstance(number, Expr) else self.constant(number, dtype)

    def full(self, shape: Iterable[Dim], number: float | Expr, dtype: DType) -> Value:
        return self.broadcast(self.scalar(number, dtype), shape)

    def iota(self, length: Dim) -> Value:
        return self.emit(Iota(length))

    def stored_iota(self, length: Dim) -> Value:
        """A constant at any fixed length within reason, so that all that follows from it folds."""
        if isinstance(length, int) and length * dtypes.INT64.itemsize <= limits.FOLDED_OPERAND_BYTES:
            return self.constant(np.arange(length, dtype=np.int64))
        return self.iota(length)

    def reshape(self, x: Value, shape: Iterable[Dim]) -> Value:
        shape = tuple(shape)
        return x if shape == x.shape else self.emit(Reshape(shape), x)

    def squeeze(self, x: Value, axes: Iterable[int]) -> Value:
        dropped = positive_axes(axes, x.rank)
        for axis in dropped:
            self.guard(Guard(x.shape[axis], "==", 1, f"axis {axis} of {x.type} must have size 1 to be removed"))
        return self.reshape(x, (size for axis, size in enumerate(x.shape) if axis not in dropped))

    def unsqueeze(self, x: Value, axes: Sequence[int]) -> Value:
        """`axes` are the places of the new axes in the result."""
        rank, sizes = x.rank + len(axes), iter(x.shape)
        added = positive_axes(axes, rank)
        require(len(added) == len(axes), f"the axes {list(axes)} repeat")
        return self.reshape(x, [1 if axis in added else next(sizes) for axis in range(rank)])

    def assume(self, x: Value, shape: Iterable[Dim]) -> Value:
        shape = tuple(shape)
        return x if shape == x.shape else self.emit(Assume(shape), x)

    def transpose(self, x: Value, order: Iterable[int]) -> Value:
        order = tuple(order)
        return x if order == tuple(range(x.rank)) else self.emit(Transpose(order), x)

    def broadcast(self, x: Value, shape: Iterable[Dim]) -> Value:
        shape = tuple(shape)
        if shape == x.shape:
            return x
        if x.rank > len(shape):
            raise GraphError(f"{x.type} does not broadcast to {format_shape(shape)}")
        x = self.reshape(x, (1,) * (len(shape) - x.rank) + x.shape)
        x = self.assume(x, (1 if own == 1 else size for own, size in zip(x.shape, shape)))
        return x if shape == x.shape else self.emit(Broadcast(shape), x)

    def slice(self, x: Value, starts: Iterable[Dim], shape: Iterable[Dim], steps: Iterable[int] | None = None) -> Value:
        op = Slice(tuple(starts), tuple(shape), (1,) * x.rank if steps is None else tuple(steps))
        return x if op == Slice((0,) * x.rank, x.shape, (1,) * x.rank) else self.emit(op, x)

    def slice_axis(self, x: Value, axis: int, start: Dim, count: Dim, step: int = 1) -> Value:
        starts: list[Dim] = [0] * x.rank
        shape, steps = list(x.shape), [1] * x.rank
        starts[axis], shape[axis], steps[axis] = start, count, step
        return self.slice(x, starts, shape, steps)

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        require(bool(parts), "a concat needs an operand")
        axis = positive_axis(axis, parts[0].rank)
        require(all(part.rank == parts[0].rank for part in parts), "the operands of a concat differ in rank")
        common = [simplest(column) for column in zip(*(part.shape for part in parts))]
        parts = [self.assume(part, (*common[:axis], part.shape[axis], *common[axis + 1 :])) for part in parts]
        return parts[0] if len(parts) == 1 else self.emit(Concat(axis), *parts)

    def pad(self, x: Value, amounts: Iterable[tuple[Dim, Dim]], mode: PadMode = "constant", value: float = 0) -> Value:
        amounts = tuple(amounts)
        stored = _held(value if mode == "constant" else 0, x.dtype).item()
        return x if amounts == ((0, 0),) * x.rank else self.emit(Pad(amounts, mode, stored), x)

    def gather(self, x: Value, indices: Value, axis: int) -> Value:
        return self.emit(Gather(positive_axis(axis, x.rank)), x, indices)

    def cast(self, x: Value, dtype: DTypeLike) -> Value:
        return x if x.dtype == dtype else self.emit(Cast(np.dtype(dtype)), x)

    def elementwise(self, op: Op, *operands: Value) -> Value:
        shape = broadcast_shapes(*(operand.shape for operand in operands))
        return self.emit(op, *(self.broadcast(operand, shape) for operand in operands))

    def pointwise(self, function: str, *operands: Operand) -> Value:
        """Numbers and sizes take the type of the last operand that is a value."""
        dtype = [operand.dtype for operand in operands if isinstance(operand, Value)][-1]
        values = (operand if isinstance(operand, Value) else self.scalar(operand, dtype) for operand in operands)
        return self.elementwise(Pointwise(function), *values)

    def add(self, left: Operand, right: Operand) -> Value:
        return self.pointwise("add", left, right)

    def sub(self, left: Operand, right: Operand) -> Value:
        return self.pointwise("sub", left, right)

    def mul(self, left: Operand, right: Operand) -> Value:
        return self.pointwise("mul", left, right)

    def div(self, left: Operand, right: Operand) -> Value:
        return self.pointwise("div", left, right)

    def max(self, left: Operand, right: Operand) -> Value:
        return self.pointwise("max", left, right)

    def min(self, left: Operand, right: Operand) -> Value:
        return self.pointwise("min", left, right)

    def less(self, left: Operand, right: Operand) -> Value:
        return self.pointwise("less", left, right)

    def select(self, condition: Value, chosen: Operand, otherwise: Operand) -> Value:
        return self.pointwise("select", condition, chosen, otherwise)

    def reduce(self, kind: ReduceKind, x: Value, axes: Iterable[int], keep_axes: bool = True) -> Value:
        reduced = positive_axes(axes, x.rank)
        result = self.emit(Reduce(kind, reduced), x) if reduced else x
        return result if keep_axes else self.squeeze(result, reduced)

    def matmul(self, left: Value, right: Value) -> Value:
        """NumPy's matmul: vectors count as a row or a column, and batch axes broadcast."""
        require(left.rank > 0 and right.rank > 0, "a matmul cannot take a scalar")
        if right.rank == 1:
            return self.squeeze(self.matmul(left, self.unsqueeze(right, [1])), [-1])
        if left.rank == 1:
            return self.squeeze(self.matmul(self.unsqueeze(left, [0]), right), [-2])
        reason = f"the inner sizes of {left.type} and {right.type} must agree in a matmul"
        self.guard(Guard(left.shape[-1], "==", right.shape[-2], reason))
        inner = simplest([left.shape[-1], right.shape[-2]])
        left = self.assume(left, (*left.shape[:-1], inner))
        right = self.assume(right, (*right.shape[:-2], inner, right.shape[-1]))
        batch = broadcast_shapes(left.shape[:-2], right.shape[:-2])
        shared = all(size == 1 for size in right.shape[:-2])
        right = self.reshape(right, right.shape[-2:]) if shared else self.broadcast(right, batch + right.shape[-2:])
        return self.emit(MatMul(), self.broadcast(left, batch + left.shape[-2:]), right)
