"""The ops that work in any order of axes, and what each becomes when its operands are transposed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeAlias, TypeVar

from netfold import ops
from netfold.ir import Node, Op, Value

Order: TypeAlias = tuple[int, ...]
T = TypeVar("T")

_NORMS = (ops.Softmax, ops.LogSoftmax, ops.LayerNorm, ops.RmsNorm)
_ON_ALL = (ops.Elementwise, ops.Broadcast, ops.Assume, ops.Slice, ops.Pad, ops.Concat, ops.Reduce)


def inverse(order: Order) -> Order:
    return tuple(map(order.index, range(len(order))))


def following_operands(node: Node) -> tuple[Value, ...]:
    """The leading operands, whose axes are the result's. There are none where the op needs its axes as they are.

    A norm or a resize of the last axes stays so, since that is the form that other runtimes have.
    """
    op = node.op
    if isinstance(op, _ON_ALL):
        return node.inputs
    if isinstance(op, (*_NORMS, ops.Resize)):
        axes = op.changed_axes(node.inputs[0].shape) if isinstance(op, ops.Resize) else op.axes
        follows = axes != tuple(range(node.output.rank - len(axes), node.output.rank))
    elif isinstance(op, ops.Quantize | ops.Dequantize):
        follows = not op.block_size
    else:
        follows = isinstance(op, ops.Cumulative) or (isinstance(op, ops.Gather) and node.inputs[1].rank == 1)
    return node.inputs[:1] if follows else ()


def permuted(node: Node, order: Order) -> Op:
    """The op that gives the result transposed by `order`, from the following operands transposed by it."""

    def moved(items: Sequence[T]) -> tuple[T, ...]:
        return tuple(items[axis] for axis in order)

    match op := node.op:
        case ops.Broadcast() | ops.Assume():
            return replace(op, shape=moved(op.shape))
        case ops.Slice():
            return ops.Slice(moved(op.starts), moved(op.shape), moved(op.steps))
        case ops.Pad():
            return replace(op, amounts=moved(op.amounts))
        case ops.Resize():
            return replace(op, shape=moved(op.shape), scales=moved(op.scales), region=op.region and moved(op.region))
        case ops.Reduce() | ops.Softmax() | ops.LogSoftmax() | ops.LayerNorm() | ops.RmsNorm():
            return replace(op, axes=tuple(sorted(map(order.index, op.axes))))
        case ops.Concat() | ops.Gather() | ops.Cumulative():
            return replace(op, axis=order.index(op.axis))
        case ops.Quantize() | ops.Dequantize() if node.inputs[1].rank:
            return replace(op, axis=order.index(op.axis))
    return op
