"""Attention as one anchor, whether it arrives as a layer or in pieces."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from netfold import ops
from netfold.ir import Array, Dim, TensorType, Value, dtypes
from netfold.lowering.operands import compute_type
from netfold.passes import attention
from netfold.passes.patterns import MatMul
from netfold.rewrite import Apply, Outcome, decline, rule, variable

WIDEST = 256


@dataclass(frozen=True)
class FlashAttention(ops.MatMul):
    """`ops.Attention` with a tail. `origin` decides what a query gives whose every key is masked.

    A layer gives zeros, and pieces give NaN. Guarded pieces give zeros wherever the weights are NaN.
    """

    name = "flash_attention"
    scale: float
    softcap: float | None
    origin: Literal["layer", "pieces", "guarded"]

    @property
    def foldable(self) -> bool:
        return False

    def infer(self, *operands: TensorType) -> TensorType:
        return ops.Attention().infer(*operands)

    def evaluate(self, *operands: Array) -> Array:
        (result,) = ops.Attention(self.scale, self.softcap).evaluate(*operands)
        if self.origin == "pieces" and len(operands) > 3 and operands[3].size:
            return np.where((operands[3] == -math.inf).all(-1, keepdims=True), result.dtype.type(math.nan), result)
        return np.where(np.isnan(result), result.dtype.type(0), result) if self.origin == "guarded" else result

    def flops(self, operands: Sequence[TensorType], result: TensorType) -> Dim:
        return ops.Attention().flops(operands, result)


def _fits(query: Value, value: Value) -> bool:
    """Whether a tile can hold whole heads, of a type that `tl.dot` takes."""
    widest = WIDEST if query.dtype == dtypes.FLOAT16 else WIDEST // 2
    narrow = all(isinstance(each.shape[-1], int) and 0 < each.shape[-1] <= widest for each in (query, value))
    return narrow and value.shape[-2] != 0 and compute_type(query.dtype) == dtypes.FLOAT32


@rule(Apply(ops.Attention).bind("layer"))
def flash_layer(b: ops.GraphBuilder, layer: ops.Attention, root: Value) -> Outcome:
    query, _, value, *_ = root.operands
    width = query.shape[3]
    if not isinstance(width, int) or not _fits(query, value):
        return decline("the heads are too wide, or of a free width, or float64")
    scale = width**-0.5 if layer.scale is None else layer.scale
    return b.emit(FlashAttention(scale, layer.softcap, "layer"), *root.operands)


@rule(MatMul(attention.GUARDED_WEIGHTS | attention.WEIGHTS, variable("value")))
def flash_pieces(
    b: ops.GraphBuilder,
    root: Value,
    softmax: ops.Softmax,
    query: Value,
    key: Value,
    value: Value,
    bias: Value | None,
    query_scale: Value | None,
    key_scale: Value | None,
    scale: Value | None,
) -> Outcome:
    if not _fits(query, value):
        return decline("the heads are too wide, or of a free width, or float64")

    def layer(factor: float) -> FlashAttention:
        return FlashAttention(factor, None, "pieces" if root.operands[0].op == softmax else "guarded")

    return attention.as_one_layer(b, softmax, [query, key, value], bias, [query_scale, key_scale, scale], layer)


RULES = (flash_layer, flash_pieces)
