"""Operands without the explicit broadcasts that ONNX does not need."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from netfold.exporters.onnx.writer import Writer
from netfold.ir import Shape, Value, dims
from netfold.ops import Assume, Broadcast, Constant, Reshape


def compact(value: Value) -> tuple[Value, Shape]:
    """The value behind broadcasts and assumptions, and the shape of `value` with 1 on the axes that are repeated."""
    inner = value
    while isinstance(inner.op, Broadcast | Assume):
        (inner,) = inner.operands
    return inner, tuple(1 if own == 1 else size for own, size in zip(inner.shape, value.shape))


def lean(w: Writer, value: Value, rank: int = 0) -> str:
    """A tensor of at least `rank` axes that ONNX broadcasts to `value`, with as few leading axes as is free."""
    inner, _ = compact(value)
    ones = next((axis for axis, size in enumerate(inner.shape) if size != 1), inner.rank)
    if isinstance(inner.op, Constant):
        array = inner.op.tensor.array
        return w.constant(array.reshape(array.shape[min(ones, inner.rank - rank) :]))
    if isinstance(inner.op, Reshape):
        (source,) = inner.operands
        if source.rank >= rank and (1,) * (inner.rank - source.rank) + source.shape == inner.shape:
            return w[source]
    return w[inner]


def implicit(w: Writer, operands: Sequence[Value], kept: int = 0) -> list[str]:
    """Tensors that ONNX broadcasts to the operands' common shape, not counting the last `kept` axes."""
    rank = operands[0].rank
    inner, shapes = zip(*map(compact, operands))
    # One operand must keep every axis. That is free for a constant, and for a value that has them all by nature.
    costs = [1 if isinstance(value.op, Constant) else 2 * (lean(w, value, kept) != w[value]) for value in inner]
    leader = costs.index(min(costs))
    tensors = [lean(w, value, rank if place == leader else kept) for place, value in enumerate(operands)]
    reached = [any(shape[axis] == operands[0].shape[axis] for shape in shapes) for axis in range(rank - kept)]
    for place, value in enumerate(operands):
        if (place == leader and not all(reached)) or shapes[place][rank - kept :] != value.shape[rank - kept :]:
            tensors[place] = w[value]
    return tensors


def along(w: Writer, value: Value, axes: Sequence[int]) -> str | None:
    """`value` as a tensor of just `axes`, if it is repeated along all others."""
    inner, shape = compact(value)
    if any(size != 1 for axis, size in enumerate(shape) if axis not in axes):
        return None
    wanted = tuple(value.shape[axis] for axis in axes)
    if isinstance(inner.op, Constant):
        fixed = dims.static(wanted)
        array = inner.op.tensor.array.reshape([inner.op.tensor.array.shape[axis] for axis in axes])
        return None if fixed is None else w.constant(array if array.shape == fixed else np.broadcast_to(array, fixed))
    if tuple(shape[axis] for axis in axes) != wanted:
        return None
    source = inner.operands[0] if isinstance(inner.op, Reshape) else inner
    return w.expand(lambda b: b.reshape(source, [inner.shape[axis] for axis in axes]))[0]
