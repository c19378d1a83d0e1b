"""Gathers: Embed where the table is constant, and slices where the indices are known."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from netfold import ops
from netfold.exporters.ncnn.builder import LayerBuilder, weight
from netfold.exporters.ncnn.layer import Inexpressible, Layer
from netfold.ir import Array, Dim, Graph, Shape, TensorType, Value, dims, dtypes
from netfold.ops.constants import constant_array, size_array, unbroadcast
from netfold.passes.axes import reshape_groups
from netfold.passes.patterns import Constructor, Gather, x
from netfold.rewrite import Outcome, decline, rule, variable

_MOST_PIECES = 256
_DEEPEST_SUM = 12  # ops between a count and the gather that it indexes
_gather = Gather(x, variable("indices")).bind("gather")


@dataclass(frozen=True)
class InputTable(ops.Gather):
    """Right for the indices 0 to `highest`. Those beyond the table take its last row. They may be bools."""

    highest: int

    def infer(self, *operands: TensorType) -> TensorType:
        table, indices = operands
        return table.with_shape(indices.shape)


@dataclass(frozen=True)
class _Embed(Layer):
    """Right for the ids 0 to `highest`."""

    highest: int


@dataclass(frozen=True)
class _Grid:
    """The indices `start + sum(strides[axis] * place[axis])`. An axis of size 1 has the stride 0."""

    start: Dim
    strides: Shape

    @property
    def is_forward(self) -> bool:
        """Whether no index is below 0, where it would count from the end."""
        return all(dims.provably_at_most(0, number) for number in (self.start, *self.strides))


def _grid(value: Value, depth: int = 0) -> _Grid | None:
    """Follows the sums and multiples of counts with which models index by position."""
    op, found = value.op, None
    if depth > _DEEPEST_SUM or value.dtype not in (dtypes.INT32, dtypes.INT64):
        return None
    if isinstance(op, ops.Iota):
        found = _Grid(0, (1,))
    elif isinstance(op, ops.Constant):
        found = _constant_grid(op.tensor.array)
    elif isinstance(op, ops.Sizes) and len(op.elements) == 1:
        found = _Grid(op.elements[0], (0,) * value.rank)
    elif isinstance(op, ops.Gather) and isinstance(value.operands[0].op, ops.Iota):
        inner = _grid(value.operands[1], depth + 1)
        found = inner if inner and inner.is_forward else None
    elif isinstance(op, ops.Broadcast | ops.Assume | ops.Cast | ops.Reshape | ops.Slice | ops.Pointwise):
        parts = [part for operand in value.operands if (part := _grid(operand, depth + 1))]
        found = _combined(value, parts) if len(parts) == len(value.operands) else None
    return found and _Grid(found.start, tuple(0 if n == 1 else step for n, step in zip(value.shape, found.strides)))


def _constant_grid(array: Array) -> _Grid | None:
    if not array.size:
        return None
    start = int(array.flat[0])
    strides = [int(array.take(min(1, size - 1), axis).flat[0]) - start for axis, size in enumerate(array.shape)]
    places = np.indices(array.shape, sparse=True)
    expected = start + sum(stride * place for stride, place in zip(strides, places))
    return _Grid(start, tuple(strides)) if (array == expected).all() else None


def _combined(value: Value, parts: list[_Grid]) -> _Grid | None:
    op, first, last = value.op, parts[0], parts[-1]
    if isinstance(op, ops.Slice):
        start = first.start + sum(stride * begin for stride, begin in zip(first.strides, op.starts))
        return _Grid(start, tuple(stride * step for stride, step in zip(first.strides, op.steps)))
    if isinstance(op, ops.Reshape):
        return _reshaped(first, value.operands[0].shape, value.shape)
    if not isinstance(op, ops.Pointwise):
        return first
    if op.function == "add":
        return _Grid(first.start + last.start, tuple(a + b for a, b in zip(first.strides, last.strides)))
    for grid, factor in ((first, last), (last, first)):
        if op.function == "mul" and all(stride == 0 for stride in factor.strides):
            return _Grid(grid.start * factor.start, tuple(stride * factor.start for stride in grid.strides))
    return None


def _reshaped(grid: _Grid, before: Shape, after: Shape) -> _Grid | None:
    groups = reshape_groups(before, after)
    strides: list[Dim] = [0] * len(after)
    for old, new in groups or ():
        if any(grid.strides[outer] != grid.strides[inner] * before[inner] for outer, inner in itertools.pairwise(old)):
            return None
        for axis in new:
            strides[axis] = grid.strides[old[-1]] * dims.product(after[axis + 1 : new[-1] + 1])
    return None if groups is None else _Grid(grid.start, tuple(strides))


@rule(_gather, priority=3)
def gather_grid(b: LayerBuilder, root: Value, x: Value, indices: Value, gather: ops.Gather) -> Outcome:
    """Evenly spaced indices are a slice, which is repeated along the axes where they do not move."""
    grid, axis = _grid(indices), gather.axis
    if grid is None or not grid.is_forward:
        return decline("the indices are no grid")
    shape = tuple(1 if stride == 0 else size for size, stride in zip(indices.shape, grid.strides))
    line = _reshaped(grid, shape, (dims.product(shape),))
    if line is None or not isinstance(step := line.strides[0], int):
        return decline("the indices are not evenly spaced")
    if dims.provably_at_most(x.shape[axis], grid.start + (dims.product(shape) - 1) * step):
        raise Inexpressible("an index is out of range")
    cut = b.slice_axis(x, axis, grid.start, dims.product(shape), step or 1)
    return b.broadcast(b.reshape(cut, (*x.shape[:axis], *shape, *x.shape[axis + 1 :])), root.shape)


@rule(_gather, priority=2)
def gather_known(b: LayerBuilder, root: Value, x: Value, indices: Value, gather: ops.Gather) -> Outcome:
    """Each run of consecutive indices is a slice."""
    places, table, size = size_array(indices), constant_array(x), x.shape[gather.axis]
    if places is None or not places.size:
        return decline("the indices are not known")
    if isinstance(size, int) and any(isinstance(at, int) and not -size <= at < size for at in places.flat):
        raise Inexpressible("an index is out of range")
    if table is not None and (array := constant_array(indices)) is not None:
        return b.constant(gather.evaluate(table, array))
    runs: list[tuple[Dim, int]] = []
    for place in places.flat:
        if not isinstance(place, int) and place != size - 1 and not dims.provably_at_most(0, place):
            return decline("an index may count from the end")
        place = place + size if isinstance(place, int) and place < 0 else place
        if runs and runs[-1][0] + runs[-1][1] == place:
            runs[-1] = runs[-1][0], runs[-1][1] + 1
        else:
            runs.append((place, 1))
    if len(runs) > _MOST_PIECES:
        raise Inexpressible(f"ncnn has no gather, and these indices would take more than {_MOST_PIECES} crops")
    pieces = [b.slice_axis(x, gather.axis, start, count) for start, count in runs]
    return b.reshape(b.concat(pieces, gather.axis), root.shape)


@rule(_gather)
def embed(b: LayerBuilder, root: Value, x: Value, indices: Value, gather: ops.Gather) -> Outcome:
    """Embed reads one line of ids, and takes any outside its table for the nearest that is inside."""
    table, ids, axis = constant_array(x), unbroadcast(indices), gather.axis
    if size_array(indices) is not None and table is None:
        return decline("the indices are known")
    if table is None or x.dtype != dtypes.FLOAT32 or not table.size:
        raise Inexpressible("ncnn looks up computed or fed indices only in a constant table of float32")
    rows = np.moveaxis(table, axis, 0)
    batch = ids.shape[0] if ids.rank > 1 and b.is_batch(ids.shape[0]) else 1
    line = b.reshape(ids, (batch, dims.product(ids.shape[batch != 1 :])))
    width = rows[0].size
    parameters, result = ((0, width), (1, len(rows)), (3, rows.size)), root.type.with_shape((*line.shape, width))
    highest = gather.highest if isinstance(gather, InputTable) else len(rows) - 1
    found = b.emit(_Embed("Embed", parameters, (weight(rows, tagged=True),), (result,), highest), line)
    leading = range(ids.rank, ids.rank + axis)
    order = (*leading, *range(ids.rank), *range(ids.rank + axis, root.rank))
    return b.broadcast(b.transpose(b.reshape(found, (*ids.shape, *rows.shape[1:])), order), root.shape)


@rule(Constructor((ops.GatherND, ops.GatherElements))().bind("op"))
def expand_gather(b: LayerBuilder, root: Value, op: ops.Composite) -> Outcome:
    """Early, while the arithmetic on its indices can still be followed."""
    return op.expand(b, *root.operands)


def notes(layers: Graph) -> Iterator[str]:
    """The values that each integer input may hold, in a graph of layers."""
    limits: dict[str, int] = {}
    for node in layers.nodes:
        if isinstance(node.op, _Embed):
            pending = list(node.inputs)
            while pending:
                value = pending.pop()
                pending += [operand for operand in value.operands if not dtypes.is_float(operand.dtype)]
                if value.node is None and value.dtype != dtypes.BOOL:
                    limits[value.name] = min(limits.get(value.name, node.op.highest), node.op.highest)
    for name, highest in limits.items():
        yield f"{name!r} may hold 0 to {highest}: ncnn looks it up in a table, and raises no error for another value"


PATTERNS = (gather_grid, gather_known, expand_gather)
RULES = (gather_grid, gather_known, embed)
