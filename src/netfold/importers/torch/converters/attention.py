"""Scaled dot-product attention. Every kind of mask becomes a bias."""

from __future__ import annotations

import math

from netfold.errors import UnsupportedError
from netfold.importers.torch.converters.activations import TRAINING
from netfold.importers.torch.table import Call, converts
from netfold.ir import Dim, Shape, Value, dims
from netfold.ops import (
    Attention,
    GraphBuilder,
)
from netfold.ops.attention import aligned, distances, mask_bias
from netfold.ops.builder import broadcast_shapes


def _with_heads(b: GraphBuilder, x: Value, batch: Shape, heads: Dim) -> Value:
    """[*batch, heads, rows, columns], with one axis for the batch."""
    full = b.broadcast(x, (*batch, heads, *x.shape[-2:]))
    return b.reshape(full, (dims.product(batch), heads, *x.shape[-2:]))


@converts("aten.scaled_dot_product_attention")
def attention(
    b: GraphBuilder,
    call: Call,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None,
    dropout: float,
    is_causal: bool,
    *,
    scale: float | None,
    enable_gqa: bool,
) -> Value:
    if dropout:
        raise UnsupportedError(TRAINING)
    rank = max(x.rank for x in (query, key, value))
    added = {2: [0, 1], 3: [0] if enable_gqa else [1]}.get(rank, [])  # the places of a missing batch and heads

    def widened(x: Value) -> Value:
        return b.unsqueeze(b.unsqueeze(x, range(rank - x.rank)), added)

    query, key, value = widened(query), widened(key), widened(value)
    batch = broadcast_shapes(*(x.shape[:-3] for x in (query, key, value)))
    (groups,) = broadcast_shapes(key.shape[-3:-2], value.shape[-3:-2])
    heads = groups if query.shape[-3] == 1 else query.shape[-3]
    key, value = (_with_heads(b, x, batch, groups) for x in (key, value))
    query, key, value = aligned(b, _with_heads(b, query, batch, heads), key, value)

    queries, keys = query.shape[2], key.shape[2]
    bias = mask and widened(mask_bias(b, mask, query.dtype))
    if is_causal:
        seen = b.pointwise("less_equal", distances(b, queries, keys, 0), 0)
        bias = b.select(seen, bias or b.scalar(0, query.dtype), -math.inf)
    if bias and len(batch) > 1:
        bias = _with_heads(b, bias, batch, heads)
    biases = [b.broadcast(bias, (*query.shape[:3], keys))] if bias else []
    result = b.emit(Attention(scale), query, key, value, *biases)
    return b.squeeze(b.reshape(result, (*batch, *result.shape[1:])), added)
