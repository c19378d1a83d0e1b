"""Rewrites that keep a GPU busy: fewer and larger launches, and more programs for a few long rows."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from netfold import ops
from netfold.ir import Array, Graph, Op, Tensor, Value, dims, dtypes
from netfold.lowering.operands import compute_type
from netfold.ops.constants import compact_constant
from netfold.rewrite import Apply, Outcome, Rule, decline, rule

_LONGEST_WHOLE_ROW = 1 << 16
_ENOUGH_ROWS = 256
_FEWEST_PARTS = 16


@rule(Apply(ops.Reduce).bind("op"))
def split_long_rows(b: ops.GraphBuilder, op: ops.Reduce, root: Value) -> Outcome:
    """One program takes a row, so a few long ones are reduced in parts first."""
    (x,) = root.operands
    sizes = dims.static(x.shape[axis] for axis in op.axes)
    if sizes is None or math.prod(sizes) <= _LONGEST_WHOLE_ROW or dims.estimate(root.type.size) >= _ENOUGH_ROWS:
        return decline("the rows are short, many, or of a free length")
    if op.kind == "mean" and not dtypes.is_float(x.dtype):
        return decline("an integer mean rounds")
    size, axis = max(zip(sizes, op.axes))
    most = min(size, math.isqrt(math.prod(sizes)))
    parts = next((count for count in range(most, _FEWEST_PARTS - 1, -1) if size % count == 0), None)
    if parts is None:
        return decline("the longest axis has no equal parts")
    wide = b.cast(x, compute_type(x.dtype))
    if parts < size:
        wide = b.reshape(wide, (*x.shape[:axis], parts, size // parts, *x.shape[axis + 1 :]))
        inner = [each + (each >= axis) for each in op.axes]
    else:
        inner = [each for each in op.axes if each != axis]
    whole = b.reduce(op.kind, b.reduce(op.kind, wide, inner), [axis])
    return b.reshape(b.cast(whole, x.dtype), root.shape)


@dataclass(frozen=True)
class _Projection:
    """x @ weights + bias, where a missing bias is empty."""

    weights: Tensor
    bias: bytes

    @staticmethod
    def of(result: Value) -> tuple[Value, _Projection] | None:
        """The x and the projection that give `result`."""
        for product, bias in _products(result):
            x, weights = product.operands
            if isinstance(weights.op, ops.Constant) and weights.rank == 2 and dtypes.is_float(x.dtype):
                row = b"" if bias is None else np.broadcast_to(bias.ravel(), weights.op.tensor.array.shape[1]).tobytes()
                return x, _Projection(weights.op.tensor, row)
        return None

    def row(self) -> Array:
        """Adding minus zero changes nothing, not even the sign of a zero."""
        array = self.weights.array
        return np.frombuffer(self.bias, array.dtype) if self.bias else np.full(array.shape[1], -0.0, array.dtype)


def _products(result: Value) -> Iterator[tuple[Value, Array | None]]:
    if type(result.op) is ops.MatMul:
        yield result, None
    elif result.op == ops.Pointwise("add"):
        for product, other in (result.operands, result.operands[::-1]):
            bias = compact_constant(other)
            if type(product.op) is ops.MatMul and bias is not None and math.prod(bias.shape[:-1]) == 1:
                yield product, bias


def join_projections(graph: Graph) -> Rule:
    """The projections of one tensor into heads, such as a query, a key and a value, become slices of one matmul."""
    families: dict[Value, dict[_Projection, None]] = {}
    for node in graph.nodes:
        if isinstance(node.op, ops.Reshape) and (found := _Projection.of(node.inputs[0])):
            families.setdefault(found[0], {})[found[1]] = None
    places: dict[_Projection, tuple[Op, Op | None, int]] = {}
    for family in dict.fromkeys(tuple(family) for family in families.values() if len(family) > 1):
        weights = ops.Constant(Tensor(np.concatenate([each.weights.array for each in family], 1)))
        rows = ops.Constant(Tensor(np.concatenate([each.row() for each in family])))
        start = 0
        for each in family:
            places[each] = weights, rows if any(other.bias for other in family) else None, start
            start += each.weights.array.shape[1]

    @rule(Apply(ops.Reshape).bind("reshape"))
    def slice_joined_projection(b: ops.GraphBuilder, reshape: ops.Reshape, root: Value) -> Outcome:
        found = _Projection.of(root.operands[0])
        if found is None or found[1] not in places:
            return decline("it follows no projection that has siblings")
        x, (weights, bias, start) = found[0], places[found[1]]
        whole = b.emit(ops.MatMul(), x, b.emit(weights))
        whole = b.add(whole, b.emit(bias)) if bias else whole
        return b.emit(reshape, b.slice_axis(whole, x.rank - 1, start, root.operands[0].shape[-1]))

    return slice_joined_projection
