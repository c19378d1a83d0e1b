"""Scaled dot-product attention, and rotary position embedding."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from netfold.ir import Dim, DType, Guard, TensorType, Value, dtypes, require
from netfold.ops.builder import GraphBuilder, simplest
from netfold.ops.composite import Composite
from netfold.ops.constants import unbroadcast
from netfold.ops.norms import Softmax


@dataclass(frozen=True)
class Attention(Composite):
    """softmax(cap(query key' * scale) + bias) value, where cap(s) is softcap * tanh(s / softcap).

    operands: query [batch, heads, queries, width], key [batch, groups, keys, width], value [batch, groups, keys, any],
              and optionally bias [batch, heads, queries, keys]

    Neighbouring heads share a group. The scale is 1 / sqrt(width) unless given. Every kind of mask is a bias of
    minus infinity, and a query whose whole bias is that gives zeros.
    """

    name = "attention"
    scale: float | None = None
    softcap: float | None = None

    def infer(self, *operands: TensorType) -> TensorType:
        require(len(operands) in (3, 4) and all(type.rank == 4 for type in operands), "it takes 3 or 4 of rank 4")
        query, key, value, *bias = operands
        require(dtypes.is_float(query.dtype), f"it is not defined for {query.dtype.name}")
        (batch, heads, queries, width), (_, groups, keys, _) = query.shape, key.shape
        require(key == query.with_shape((batch, groups, keys, width)), "the key does not fit the query")
        require(value == key.with_shape((batch, groups, keys, value.shape[3])), "the value does not fit the key")
        require(bias in ([], [query.with_shape((batch, heads, queries, keys))]), "the bias does not fit the scores")
        return query.with_shape((batch, heads, queries, value.shape[3]))

    def guards(self, *operands: TensorType) -> list[Guard]:
        heads, groups = operands[0].shape[1], operands[1].shape[1]
        reason = "the key heads must divide the query heads"
        return [] if heads == groups else [Guard(heads % groups if groups != 0 else heads, "==", 0, reason)]

    def flops(self, operands: Sequence[TensorType], result: TensorType) -> Dim:
        return 2 * (operands[0].size + result.size) * operands[1].shape[2]

    def stages(self, b: GraphBuilder, query: Value, key: Value, *bias: Value) -> tuple[Value, Value, Value, Value]:
        """The scores when scaled, capped and biased, and the weights that they become."""
        scaled, capped, biased = self._scores(b, query, key, *bias)
        return scaled, capped, biased, _silenced(b, b.emit(Softmax((3,)), biased), *bias)

    def decompose(self, b: GraphBuilder, *operands: Value) -> Value:
        query, key, value, *bias = operands
        weights = b.emit(Softmax((3,)), self._scores(b, query, key, *bias)[2])
        return _silenced(b, _grouped_product(b, weights, value), *bias)

    def _scores(self, b: GraphBuilder, query: Value, key: Value, *bias: Value) -> tuple[Value, Value, Value]:
        products = _grouped_product(b, query, b.transpose(key, (0, 1, 3, 2)))
        usual = b.div(1, b.pointwise("sqrt", b.scalar(query.shape[3], query.dtype)))
        capped = scaled = b.mul(products, usual if self.scale is None else self.scale)
        if self.softcap is not None:
            capped = b.mul(b.pointwise("tanh", b.div(scaled, self.softcap)), self.softcap)
        return scaled, capped, b.add(capped, *bias) if bias else capped


def _grouped_product(b: GraphBuilder, left: Value, right: Value) -> Value:
    """The heads of a group become more rows, so that `right` is never repeated."""
    (batch, heads, rows, inner), groups = left.shape, right.shape[1]
    if heads == groups:
        return b.matmul(left, right)
    stacked = b.reshape(left, (batch, groups, heads // groups * rows, inner))
    return b.reshape(b.matmul(stacked, right), (batch, heads, rows, right.shape[3]))


def _silenced(b: GraphBuilder, rows: Value, bias: Value | None = None) -> Value:
    if bias is None:
        return rows
    return b.select(b.pointwise("equal", b.reduce("max", unbroadcast(bias), [3]), -math.inf), 0, rows)


def aligned(b: GraphBuilder, query: Value, key: Value, value: Value) -> tuple[Value, Value, Value]:
    """The three with the same name for each size that they share."""
    batch = simplest(x.shape[0] for x in (query, key, value))
    groups, keys = (simplest([key.shape[axis], value.shape[axis]]) for axis in (1, 2))
    width = simplest([query.shape[3], key.shape[3]])
    return (
        b.assume(query, (batch, *query.shape[1:3], width)),
        b.assume(key, (batch, groups, keys, width)),
        b.assume(value, (batch, groups, keys, value.shape[3])),
    )


def distances(b: GraphBuilder, queries: Dim, keys: Dim, offset: Value | Dim) -> Value:
    """How far each key lies after each query, where the first query has the position `offset`."""
    return b.sub(b.iota(keys), b.add(b.unsqueeze(b.iota(queries), [1]), offset))


def mask_bias(b: GraphBuilder, mask: Value, dtype: DType) -> Value:
    """A bool mask is true where a key is seen, and any other is a bias already."""
    return b.select(mask, b.scalar(0, dtype), -math.inf) if mask.dtype == dtypes.BOOL else b.cast(mask, dtype)


@dataclass(frozen=True)
class Rotary(Composite):
    """Turns pairs of elements of the last axis: its two halves, or if `interleaved`, neighbours.

    The operands are x, and the cosine and the sine for each pair, in the shape of x with half its last axis.
    """

    name = "rotary"
    interleaved: bool = False

    def infer(self, *operands: TensorType) -> TensorType:
        x, cosine, sine = operands
        require(dtypes.is_float(x.dtype) and cosine.rank > 0, "it takes floats with an axis")
        doubled = cosine.with_shape((*cosine.shape[:-1], 2 * cosine.shape[-1]))
        require(cosine == sine and x == doubled, "it needs a cosine and a sine for each pair")
        return x

    def decompose(self, b: GraphBuilder, *operands: Value) -> Value:
        x, cosine, sine = operands
        pairs = cosine.shape[-1]
        second_start, step = (1, 2) if self.interleaved else (pairs, 1)
        first, second = (b.slice_axis(x, x.rank - 1, start, pairs, step) for start in (0, second_start))
        turned = [b.sub(b.mul(first, cosine), b.mul(second, sine)), b.add(b.mul(first, sine), b.mul(second, cosine))]
        if self.interleaved:
            turned = [b.unsqueeze(part, [-1]) for part in turned]
        return b.reshape(b.concat(turned, -1), x.shape)
