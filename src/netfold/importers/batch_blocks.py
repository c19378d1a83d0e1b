"""SpaceToBatchND and BatchToSpaceND. A window that slides between the two is a dilated one, and is imported as such."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

from netfold.ir import Dim, Guard, Shape, Value, dims, require
from netfold.ops import Conv, Dequantize, Elementwise, GraphBuilder, Pad, Pool, Quantize, Reshape, Transpose
from netfold.ops.constants import unbroadcast
from netfold.ops.movement import Padding
from netfold.ops.slicing import pad_then_crop

_LONGEST_CHAIN = 32


def _check(b: GraphBuilder, x: Value, blocks: Sequence[int], amounts: Padding) -> None:
    require(len(blocks) == len(amounts) < x.rank, f"{x.type} needs a block size and two amounts for each spatial axis")
    require(all(block > 0 for block in blocks), f"the block sizes {list(blocks)} must be positive")
    for pair in amounts:
        for amount in pair:
            b.guard(Guard(0, "<=", amount, "paddings and crops cannot be negative"))


def _on_spatial_axes(amounts: Padding, rank: int) -> Padding:
    return ((0, 0), *amounts) + ((0, 0),) * (rank - 1 - len(amounts))


def _split_shape(shape: Shape, blocks: Sequence[int]) -> Shape:
    """[batch, height / block, block, width / block, block, *rest]"""
    pairs = (part for size, block in zip(shape[1:], blocks) for part in (size // block, block))
    return (shape[0], *pairs, *shape[1 + len(blocks) :])


def _blocks_first(count: int, rank: int) -> tuple[int, ...]:
    """The transpose from `_split_shape` to [*blocks, batch, height / block, width / block, *rest]."""
    return (*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count, 2), *range(2 * count + 1, rank + count))


def _batched_shape(shape: Shape, blocks: Sequence[int]) -> Shape:
    spatial = (size // block for size, block in zip(shape[1:], blocks))
    return (shape[0] * math.prod(blocks), *spatial, *shape[1 + len(blocks) :])


def space_to_batch(b: GraphBuilder, x: Value, blocks: Sequence[int], paddings: Padding) -> Value:
    """`blocks` and `paddings` belong to the axes that follow the batch."""
    _check(b, x, blocks, paddings)
    x = b.pad(x, _on_spatial_axes(paddings, x.rank))
    for size, block in zip(x.shape[1:], blocks):
        b.guard(Guard(size % block, "==", 0, f"the block size {block} must divide the padded size"))
    moved = b.transpose(b.reshape(x, _split_shape(x.shape, blocks)), _blocks_first(len(blocks), x.rank))
    return b.reshape(moved, _batched_shape(x.shape, blocks))


def batch_to_space(b: GraphBuilder, x: Value, blocks: Sequence[int], crops: Padding) -> Value:
    _check(b, x, blocks, crops)
    count, cells = len(blocks), math.prod(blocks)
    b.guard(Guard(x.shape[0] % cells, "==", 0, f"the {cells} cells of a block must divide the batch"))
    spatial = (size * block for size, block in zip(x.shape[1:], blocks))
    shape = (x.shape[0] // cells, *spatial, *x.shape[1 + count :])
    removed = _on_spatial_axes(tuple((-before, -after) for before, after in crops), x.rank)
    cropped = tuple(size + before + after for size, (before, after) in zip(shape, removed))
    if 0 not in cropped and (dilated := _as_dilation(b, x, blocks, removed)) is not None:
        return b.assume(dilated, cropped)
    order = _blocks_first(count, x.rank)
    moved = b.transpose(b.reshape(x, (*blocks, shape[0], *x.shape[1:])), map(order.index, range(len(order))))
    return b.pad(b.reshape(moved, shape), removed)


def _unbatched(value: Value, blocks: Sequence[int]) -> Value | None:
    """The padded operand of the `space_to_batch` that gave `value`, if one did."""
    chain = [value]
    for kind in (Reshape, Transpose, Reshape):
        if not isinstance(chain[-1].op, kind):
            return None
        chain.append(chain[-1].operands[0])
    _, moved, split, x = chain
    expected = _batched_shape(x.shape, blocks), Transpose(_blocks_first(len(blocks), x.rank))
    fits = x.rank > len(blocks) and (value.shape, moved.op) == expected and split.shape == _split_shape(x.shape, blocks)
    return x if fits else None


@dataclass(frozen=True)
class _Unblocked:
    """A value of the chain as `batch_to_space` would arrange it.

    `axes` says where each blocked axis has got to, and `border` is zero padding that those axes are still owed.
    """

    value: Value
    axes: tuple[int, ...]
    border: Padding

    def padding(self) -> Padding:
        by_axis = dict(zip(self.axes, self.border))
        return tuple(by_axis.get(axis, (0, 0)) for axis in range(self.value.rank))

    def paid(self, value: Value) -> _Unblocked:
        return _Unblocked(value, self.axes, ((0, 0),) * len(self.axes))


def _as_dilation(b: GraphBuilder, y: Value, blocks: Sequence[int], removed: Padding) -> Value | None:
    """Does on the whole tensor what the chain of ops above `y` does on each block, if they allow that."""
    chain: list[Value] = []
    while (x := _unbatched(y, blocks)) is None:
        if not y.operands or len(chain) == _LONGEST_CHAIN:
            return None
        chain.append(y)
        y = next((operand for operand in y.operands if unbroadcast(operand).shape[:1] not in ((), (1,))), y.operands[0])
    if not any(isinstance(value.op, Conv | Pool) for value in chain):
        return None
    axes = tuple(range(1, len(blocks) + 1))
    if isinstance(x.op, Pad) and x.op == Pad(x.op.amounts) and x.op.grows_only(axes):
        # With a stride of 1, a crop of the result is the same crop of the operand.
        removed = tuple((pad[0] + crop[0], pad[1] + crop[1]) for pad, crop in zip(x.op.amounts, removed))
        x = x.operands[0]
    start = _Unblocked(x, axes, removed[1 : len(blocks) + 1])
    if not all(dims.provably_at_most(0, amount) for pair in removed for amount in pair):
        start = start.paid(pad_then_crop(b, x, removed, 0))
    states = [start]
    for result in reversed(chain):
        states = [after for state in states for after in _replayed(b, state, y, result, blocks)]
        y = result
    return next((state.value for state in states if state.axes == axes), None)


def _replayed(
    b: GraphBuilder, state: _Unblocked, operand: Value, result: Value, blocks: Sequence[int]
) -> Iterator[_Unblocked]:
    """The ways to apply the op of `result` to `state`, which stands for `operand`."""
    op, x = result.op, state.value
    if isinstance(op, Transpose) and op.order[0] == 0:
        yield replace(state, value=b.transpose(x, op.order), axes=tuple(map(op.order.index, state.axes)))
    elif isinstance(op, Reshape):
        yield from _with_other_ones(b, state, operand.shape, result.shape)
    elif isinstance(op, Conv | Pool) and result.operands[0] is operand and operand not in result.operands[1:]:
        by_axis = dict(zip(state.axes, blocks))
        if all(axis >= 2 and (op.strides[axis - 2], op.padding[axis - 2]) == (1, (0, 0)) for axis in by_axis):
            op = replace(op, dilations=tuple(step * by_axis.get(axis, 1) for axis, step in enumerate(op.dilations, 2)))
            if isinstance(op, Conv):
                owed = zip(op.padding, state.padding()[2:])
                op = replace(op, padding=tuple((own[0] + more[0], own[1] + more[1]) for own, more in owed))
            else:
                x = b.pad(x, state.padding())
            yield state.paid(b.emit(op, x, *result.operands[1:]))
    elif isinstance(op, Quantize | Dequantize) and result.operands[1].rank == 0:
        yield state.paid(b.emit(op, b.pad(x, state.padding()), *result.operands[1:]))
    elif isinstance(op, Elementwise):
        others = [unbroadcast(value) for value in result.operands if value is not operand]
        if all(value.rank == x.rank and value.shape[axis] == 1 for value in others for axis in (0, *state.axes)):
            x = b.pad(x, state.padding())
            operands = (x if value is operand else unbroadcast(value) for value in result.operands)
            yield state.paid(b.elementwise(op, *operands))


def _with_other_ones(b: GraphBuilder, state: _Unblocked, before: Shape, after: Shape) -> Iterator[_Unblocked]:
    """A reshape that only adds and removes axes of size 1. A blocked axis of size 1 can be any of them."""
    kept = [axis for axis, size in enumerate(before) if size != 1 or axis in (0, *state.axes)]
    for places in combinations(range(len(after)), len(kept)):
        sources = dict(zip(places, kept))
        if places[0] == 0 and after == tuple(before[sources[at]] if at in sources else 1 for at in range(len(after))):
            shape: list[Dim] = [state.value.shape[sources[at]] if at in sources else 1 for at in range(len(after))]
            axes = tuple(places[kept.index(axis)] for axis in state.axes)
            yield replace(state, value=b.reshape(state.value, shape), axes=axes)
