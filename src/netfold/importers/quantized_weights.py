"""Keeping a layer's weights directly behind their Dequantize, which is where kernels and exporters look for them."""

from __future__ import annotations

from collections.abc import Sequence

from netfold.ir import Value, require
from netfold.ops import Dequantize, GraphBuilder


def rearranged(b: GraphBuilder, weights: Value, order: Sequence[int]) -> Value:
    """A transpose, which quantized weights undergo as integers."""
    require(weights.rank == len(order), f"its weights {weights.type} must have {len(order)} axes")
    if not isinstance(weights.op, Dequantize):
        return b.transpose(weights, order)
    (integers, scale, zero), block_size = weights.operands, weights.op.block_size
    axis = list(order).index(weights.op.axis) if scale.rank else 0
    if block_size:
        scale, zero = b.transpose(scale, order), b.transpose(zero, order)
    return b.emit(Dequantize(axis, block_size), b.transpose(integers, order), scale, zero)
