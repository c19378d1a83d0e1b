"""Merging the products of one tensor with several matrices, such as those for a query, a key and a value."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from netfold import ops
from netfold.ir import Array, Graph, Op, Tensor, Value, dtypes
from netfold.ops.constants import compact_constant
from netfold.rewrite import Apply, Outcome, Rule, decline, rule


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
