"""Pools: plain, adaptive and undone."""

from __future__ import annotations

import math
from collections.abc import Sequence

from netfold.errors import UnsupportedError
from netfold.importers.torch.converters.operands import batched
from netfold.importers.torch.table import Call, converts
from netfold.ir import Shape, Value, dims, dtypes
from netfold.ops import (
    GraphBuilder,
    Pool,
    ScatterElements,
)
from netfold.ops.movement import Padding
from netfold.ops.pooling import adaptive_places, adaptive_pool, ceil_padding, places_of_peaks
from netfold.ops.windows import extent


def _of_every_rank(*patterns: str) -> list[str]:
    return [f"aten.{pattern.format(rank)}" for pattern in patterns for rank in (1, 2, 3)]


def _padding(x: Value, amounts: Sequence[int], strides: Sequence[int], spans: Sequence[int], ceil: bool) -> Padding:
    """On an axis of a fixed size, ceil mode adds only what its last window needs."""
    declared = tuple(zip(amounts, amounts))
    if not ceil:
        return declared
    axes = zip(x.shape[2:], ceil_padding(declared, strides, spans), strides, spans)
    return tuple(
        (
            before,
            dims.maximum(before, after - (size + before + after - span) % stride) if isinstance(size, int) else after,
        )
        for size, (before, after), stride, span in axes
    )


@converts(*_of_every_rank("max_pool{}d", "max_pool{}d_with_indices"))
def max_pool(
    b: GraphBuilder,
    call: Call,
    x: Value,
    window: Sequence[int],
    strides: Sequence[int],
    amounts: Sequence[int],
    dilations: Sequence[int],
    ceil: bool,
) -> list[Value]:
    (x, restore), strides = batched(b, x, len(window)), tuple(strides or window)
    padding = _padding(x, amounts, strides, list(map(extent, window, dilations)), ceil)
    op = Pool(strides, tuple(dilations), padding, "max", tuple(window), ((0, 0),) * len(window))
    peaks = b.emit(op, x)
    return [restore(peaks), *([restore(places_of_peaks(b, op, x, peaks))] if len(call.dtypes) > 1 else [])]


@converts(*_of_every_rank("avg_pool{}d"))
def average_pool(
    b: GraphBuilder,
    call: Call,
    x: Value,
    window: Sequence[int],
    strides: Sequence[int],
    amounts: Sequence[int],
    ceil: bool,
    counts_padding: bool,
    divisor: int | None = None,
) -> Value:
    if not dtypes.is_float(x.dtype):
        raise UnsupportedError("netfold averages windows of floats only")
    (x, restore), strides = batched(b, x, len(window)), tuple(strides or window)
    padding = _padding(x, amounts, strides, window, ceil)
    counted = padding if divisor else tuple((amount, amount) if counts_padding else (0, 0) for amount in amounts)
    means = restore(b.emit(Pool(strides, (1,) * len(window), padding, "average", tuple(window), counted), x))
    return b.mul(means, math.prod(window) / divisor) if divisor else means


@converts(*_of_every_rank("adaptive_avg_pool{}d"), "aten._adaptive_avg_pool2d", "aten._adaptive_avg_pool3d")
def adaptive_average_pool(b: GraphBuilder, call: Call, x: Value, sizes: Shape) -> Value:
    x, restore = batched(b, x, len(sizes))
    return restore(adaptive_pool(b, "average", x, sizes))


@converts(*_of_every_rank("adaptive_max_pool{}d"))
def adaptive_max_pool(b: GraphBuilder, call: Call, x: Value, sizes: Shape) -> tuple[Value, Value]:
    x, restore = batched(b, x, len(sizes))
    return restore(adaptive_pool(b, "max", x, sizes)), restore(adaptive_places(b, x, sizes))


@converts("aten.max_unpool2d", "aten.max_unpool3d")
def max_unpool(b: GraphBuilder, call: Call, x: Value, places: Value, sizes: Shape, *window: Sequence[int]) -> Value:
    planes = x.shape[: -len(sizes)]
    flat = (*planes, dims.product(x.shape[-len(sizes) :]))
    zeros = b.full((*planes, dims.product(sizes)), 0, x.dtype)
    filled = b.emit(ScatterElements(len(planes)), zeros, b.reshape(places, flat), b.reshape(x, flat))
    return b.reshape(filled, (*planes, *sizes))
