"""Long sums in stages, for kernels that add float32 terms one by one.

The error of such a sum grows with its length: four million terms of 100 have a mean of 97.28. In two stages of about
two thousand terms each, it stays under 1e-4.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from netfold import ops
from netfold.ir import Dim, Graph, Node, Value, dims, dtypes
from netfold.ir.rebuilding import Change, rebuild, replay
from netfold.ir.verifier import all_nodes
from netfold.ops import GraphBuilder
from netfold.ops.operands import precise

LONGEST_SUM = 1 << 14
_LONGEST_ROW = 1 << 18  # of a norm or a softmax, whose kernels add in several lanes
_LONGEST_PRODUCT = 1 << 16
LONGEST_RUNNING_SUM = 1 << 10  # every partial sum is a result, and a sine may follow
_BLOCK, _RUNNING_BLOCK = 512, 64
_ROW_OPS = (ops.LayerNorm, ops.RmsNorm, ops.Softmax, ops.LogSoftmax)

# Takes the builder, the op and its operands. It gives the result in stages, or None where the sum is short.
Staging: TypeAlias = Callable[..., Value | None]


def _may_exceed(count: Dim, limit: int) -> bool:
    return not dims.provably_at_most(count, limit)


def _is_area(count: Dim) -> bool:
    """A product of dynamic sizes, such as the pixels of an image."""
    return any(len(monomial) > 1 for monomial in dims.terms_of(count))


def _in_blocks(b: GraphBuilder, x: Value, axis: int, block: int) -> Value:
    """With `axis` filled up with zeros and split into [blocks, block]. A dynamic axis has a block even when empty."""
    count = x.shape[axis]
    blocks = dims.ceil_divide(count if isinstance(count, int) else count + 1, block)
    padded = b.pad(x, ((0, blocks * block - size if at == axis else 0) for at, size in enumerate(x.shape)))
    return b.reshape(padded, dims.with_size(x.shape, axis, blocks, block))


def _sum_of_blocks(b: GraphBuilder, op: ops.Reduce, x: Value, axis: int) -> Value:
    count = x.shape[axis]
    parts = b.reduce("sum", _in_blocks(b, x, axis, _BLOCK), [axis + 1], keep_axes=False)
    is_long = isinstance(count, int) and count > _BLOCK * LONGEST_SUM
    total = _sum_of_blocks(b, replace(op, kind="sum"), parts, axis) if is_long else b.reduce("sum", parts, [axis])
    return b.div(total, count) if op.kind == "mean" else total


def reduction(b: GraphBuilder, op: ops.Reduce, x: Value) -> Value | None:
    """An axis at a time, and a long one in blocks. Each of several dynamic axes is taken to be short."""
    axes = [axis for axis in op.axes if x.shape[axis] != 1]
    if op.kind not in ("sum", "mean") or not _may_exceed(dims.product(x.shape[axis] for axis in axes), LONGEST_SUM):
        return None
    is_alone = sum(isinstance(x.shape[axis], dims.Expr) for axis in axes) == 1
    while axes:
        group = [axes.pop()]
        while axes and not _may_exceed(dims.product(x.shape[axis] for axis in (axes[-1], *group)), LONGEST_SUM):
            group.append(axes.pop())
        size = x.shape[group[0]]
        in_blocks = _may_exceed(size, LONGEST_SUM) and (isinstance(size, int) or is_alone or _is_area(size))
        x = _sum_of_blocks(b, op, x, group[0]) if in_blocks else b.reduce(op.kind, x, group)
    return x


def rows(b: GraphBuilder, op: Any, x: Value) -> Value | None:
    count = dims.product(x.shape[axis] for axis in op.axes)
    if not (_may_exceed(count, _LONGEST_ROW) and (isinstance(count, int) or _is_area(count))):
        return None
    inner = GraphBuilder()
    inner.origin = b.origin
    parts = inner.finish({"": op.decompose(inner, inner.input("", x.dtype, x.shape))})
    return replay(b, parts, [x], _change(STAGINGS))[0]


def average_pool(b: GraphBuilder, op: ops.Pool, x: Value) -> Value | None:
    """An axis at a time."""
    if op.kind != "average" or math.prod(op.window) <= max(*op.window, LONGEST_SUM):
        return None
    for axis in reversed(range(len(op.window))):

        def only(items: Sequence[Any], neutral: Any, axis: int = axis) -> tuple[Any, ...]:
            return tuple(item if at == axis else neutral for at, item in enumerate(items))

        moves = only(op.strides, 1), only(op.dilations, 1), only(op.padding, (0, 0))
        x = b.emit(ops.Pool(*moves, "average", only(op.window, 1), only(op.counted, (0, 0))), x)
    return x


def matmul(b: GraphBuilder, op: ops.MatMul, left: Value, right: Value) -> Value | None:
    """A dynamic depth counts as long in a small product over an area, or of a matrix with itself."""
    depth, outer = left.shape[-1], (left.shape[-2], right.shape[-1])
    is_gram = left in right.operands or right in left.operands
    is_likely = isinstance(depth, int) or (dims.static(outer) is not None and (_is_area(depth) or is_gram))
    if type(op) is not ops.MatMul or not (_may_exceed(depth, _LONGEST_PRODUCT) and is_likely):
        return None
    axis, block = left.rank - 2, 2 * _BLOCK
    by_block = b.transpose(_in_blocks(b, left, axis + 1, block), (*range(axis), axis + 1, axis, axis + 2))
    return b.reduce("sum", b.matmul(by_block, _in_blocks(b, right, right.rank - 2, block)), [axis], keep_axes=False)


def running_sum(b: GraphBuilder, op: ops.Cumulative, x: Value, levels: int = 2) -> Value | None:
    """Within each block, plus the total of the blocks before it, which is found in the same way."""
    axis, count = op.axis, x.shape[op.axis]
    if op.kind != "sum" or not levels or not _may_exceed(count, LONGEST_RUNNING_SUM):
        return None
    blocks, earlier = _in_blocks(b, x, axis, _RUNNING_BLOCK), replace(op, exclusive=True)
    totals = b.reduce("sum", blocks, [axis + 1], keep_axes=False)
    before = running_sum(b, earlier, totals, levels - 1) or b.emit(earlier, totals)
    sums = b.add(b.emit(replace(op, axis=axis + 1), blocks), b.unsqueeze(before, [axis + 1]))
    whole = b.reshape(sums, dims.with_size(x.shape, axis, totals.shape[axis] * _RUNNING_BLOCK))
    return b.slice_axis(whole, axis, 0, count)


STAGINGS: dict[type, Staging] = {
    ops.Reduce: reduction,
    **dict.fromkeys(_ROW_OPS, rows),
    ops.Pool: average_pool,
    ops.MatMul: matmul,
    ops.Cumulative: running_sum,
}


def _change(stagings: Mapping[type, Staging]) -> Change:
    def change(b: GraphBuilder, node: Node, operands: list[Value]) -> Value | None:
        stage, result = stagings.get(type(node.op)), node.outputs[0]
        if stage is None or not dtypes.is_float(result.dtype) or result.dtype == dtypes.FLOAT64:
            return None
        if any(_is_exact(x) or 0 in x.shape for x in node.inputs):
            return None
        staged = stage(b, node.op, *(precise(b, x) for x in operands))
        return None if staged is None else b.assume(b.cast(staged, result.dtype), result.shape)

    return change


def _is_exact(x: Value) -> bool:
    """Integer kernels take over quantized values, and a count of flags is exact."""
    return isinstance(x.op, ops.Dequantize) or (isinstance(x.op, ops.Cast) and x.operands[0].dtype == dtypes.BOOL)


def in_stages(graph: Graph, stagings: Mapping[type, Staging] = STAGINGS) -> Graph:
    if not any(type(node.op) in stagings for node in all_nodes(graph)):
        return graph
    return rebuild(graph, _change(stagings), GraphBuilder(), nested=True)


def has_long_sums(graph: Graph) -> bool:
    change = _change(STAGINGS)
    return any(change(GraphBuilder(), node, list(node.inputs)) for node in all_nodes(graph))
