"""Attention as one anchor, whether it arrives as a layer or in pieces."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from netfold import ops
from netfold.ir import Array, Dim, Op, TensorType, Value, dtypes
from netfold.lowering.operands import compute_type
from netfold.passes import attention
from netfold.rewrite import Apply, Outcome, decline, rule

WIDEST = 256


@dataclass(frozen=True)
class FlashAttention(Op):
    """`ops.Attention` with an epilogue. `origin` decides what a query gives whose every key is masked.

    A layer gives zeros, and pieces give NaN. Guarded pieces give zeros wherever the weights are NaN.
    """

    name = "flash_attention"
    takes_epilogue = True
    foldable = False
    scale: float
    softcap: float | None
    origin: Literal["layer", "pieces", "guarded"]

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
        return decline("the heads are too wide, or of a dynamic width, or float64")
    scale = width**-0.5 if layer.scale is None else layer.scale
    return b.emit(FlashAttention(scale, layer.softcap, "layer"), *root.operands)


def _flash(query: Value, value: Value, bias: Value | None, root: Value) -> Callable[[float], Op] | str:
    if not _fits(query, value):
        return "the heads are too wide, or of a dynamic width, or float64"
    is_plain = isinstance(root.operands[0].op, ops.Softmax)
    return lambda scale: FlashAttention(scale, None, "pieces" if is_plain else "guarded")


RULES = (flash_layer, attention.attention_rule("flash_pieces", attention.GUARDED_WEIGHTS | attention.WEIGHTS, _flash))
