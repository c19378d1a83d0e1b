"""Attention and RotaryEmbedding. Packed heads, caches and every kind of mask end here."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce

from onnx import TensorProto

from netfold.importers.onnx.layer import Layer
from netfold.importers.onnx.table import converts
from netfold.ir import Dim, Guard, Value, dims, dtypes, require
from netfold.ops import Attention, GraphBuilder, Rotary
from netfold.ops.attention import aligned, distances, mask_bias
from netfold.ops.builder import simplest
from netfold.ops.operands import precise

_FIRST_WITH_SHORT_MASKS = 24


def split_heads(b: GraphBuilder, x: Value, heads: int | None) -> Value:
    """[batch, length, heads * width] as [batch, heads, length, width]. Rank 4 is that already."""
    if x.rank == 4:
        return x
    require(x.rank == 3, f"{x.type} must have rank 3 or 4")
    require(heads is not None and heads > 0, f"{x.type} needs a positive number of heads")
    assert heads is not None
    b.guard(Guard(x.shape[2] % heads, "==", 0, f"the {heads} heads must divide the last axis of {x.type}"))
    return b.transpose(b.reshape(x, (*x.shape[:2], heads, x.shape[2] // heads)), (0, 2, 1, 3))


def merge_heads(b: GraphBuilder, x: Value) -> Value:
    batch, heads, length, width = x.shape
    return b.reshape(b.transpose(x, (0, 2, 1, 3)), (batch, length, heads * width))


def with_past(b: GraphBuilder, pasts: Sequence[Value | None], key: Value, value: Value) -> tuple[Value, Value]:
    past_key, past_value = pasts
    if past_key is None or past_value is None:
        require(past_key is past_value, "a past key and a past value must come together")
        return key, value
    return b.concat([past_key, key], 2), b.concat([past_value, value], 2)


def _visible(b: GraphBuilder, layer: Layer, queries: Dim, keys: Dim, past: Dim, lengths: Value | None) -> list[Value]:
    """What the positions allow, apart from the mask."""
    before, after = layer.attribute("left_window_size", -1), layer.attribute("right_window_size", -1)
    require(min(before, after) >= -1, "a window size must be at least -1")
    after = 0 if layer.attribute("is_causal") else after
    ends = lengths and b.unsqueeze(lengths, [1, 2, 3])
    conditions = [b.less(b.iota(keys), ends)] if ends else []
    if max(before, after) >= 0:
        ahead = distances(b, queries, keys, b.sub(ends, queries) if ends else past)
        conditions += [b.pointwise("less_equal", ahead, after)] if after >= 0 else []
        conditions += [b.pointwise("less_equal", -before, ahead)] if before >= 0 else []
    return conditions


def _bias(b: GraphBuilder, layer: Layer, mask: Value, query: Value, keys: Dim) -> Value:
    mask = mask_bias(b, mask, query.dtype)
    if mask.rank == 0 or layer.version < _FIRST_WITH_SHORT_MASKS:
        return mask
    b.guard(Guard(mask.shape[-1], "<=", keys, "the mask cannot be longer than the keys"))
    amounts = [*[(0, 0)] * (mask.rank - 1), (0, dims.maximum(keys - mask.shape[-1], 0))]
    return b.assume(b.pad(mask, amounts, value=-math.inf), (*mask.shape[:-1], keys))


@converts("Attention", limits="a 16-bit softmax_precision is computed in float32")
def attention(
    b: GraphBuilder, layer: Layer, query: Value, key: Value, value: Value, *rest: Value | None
) -> list[Value]:
    mask, past_key, past_value, lengths = (*rest, *[None] * 4)[:4]
    require(query.rank == key.rank == value.rank, "its query, key and value differ in rank")
    require(past_key is None or lengths is None, "it takes either a past or nonpad_kv_seqlen")
    packed, dtype = query.rank == 3, query.dtype
    query = split_heads(b, query, layer.attribute("q_num_heads"))
    key, value = (split_heads(b, x, layer.attribute("kv_num_heads")) for x in (key, value))
    present = with_past(b, (past_key, past_value), key, value)
    working = dtype if value.dtype == dtype else dtypes.FLOAT32
    if layer.attribute("softmax_precision") == TensorProto.DOUBLE or dtypes.FLOAT64 in (dtype, value.dtype):
        working = dtypes.FLOAT64
    query, key, value = (b.cast(x, working) for x in aligned(b, query, *present))

    keys, bias = key.shape[2], []
    conditions = _visible(b, layer, query.shape[2], keys, past_key.shape[2] if past_key else 0, lengths)
    if mask or conditions:
        added = _bias(b, layer, mask, query, keys) if mask else b.scalar(0, working)
        if conditions:
            added = b.select(reduce(lambda left, right: b.pointwise("and", left, right), conditions), added, -math.inf)
        bias = [b.broadcast(added, (*query.shape[:3], keys))]

    softcap = layer.attribute("softcap")
    op = Attention(layer.attribute("scale"), softcap if softcap > 0 else None)
    result = b.cast(b.emit(op, query, key, value, *bias), dtype)
    results = [merge_heads(b, result) if packed else result, *present]
    if any(layer.outputs[3:]):
        stage = layer.attribute("qk_matmul_output_mode")
        require(0 <= stage <= 3, f"its qk_matmul_output_mode {stage} is not from 0 to 3")
        results.append(b.cast(op.stages(b, *(precise(b, x) for x in (query, key, *bias)))[stage], dtype))
    return results


@converts("RotaryEmbedding")
def rotary_embedding(
    b: GraphBuilder, layer: Layer, x: Value, cosine: Value, sine: Value, positions: Value | None = None
) -> Value:
    heads = split_heads(b, x, layer.attribute("num_heads"))
    width = heads.shape[3]
    turned = layer.attribute("rotary_embedding_dim") or width
    pairs = simplest([turned // 2, cosine.shape[-1]])
    b.guard(Guard(turned, "==", 2 * pairs, "the caches must hold an angle for each pair that turns"))
    angles = []
    for cache in (cosine, sine):
        rows = b.gather(cache, positions, 0) if positions else cache
        require(rows.rank == 3, f"the cache {cache.type} does not give an angle for each batch, position and pair")
        rows = b.unsqueeze(b.assume(rows, (*rows.shape[:2], pairs)), [1])
        angles.append(b.broadcast(rows, (*heads.shape[:3], pairs)))
    result = b.emit(Rotary(bool(layer.attribute("interleaved"))), b.slice_axis(heads, 3, 0, 2 * pairs), *angles)
    if layer.attribute("rotary_embedding_dim") not in (0, width):
        result = b.concat([result, b.slice_axis(heads, 3, turned, width - turned)], 3)
    return b.assume(merge_heads(b, result) if x.rank == 3 else result, x.shape)
