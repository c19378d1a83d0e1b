"""Convolutions, and the blocks that they slide over."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from netfold.importers.torch.converters.operands import (
    aten,
    batched,
)
from netfold.importers.torch.table import Call, converts
from netfold.ir import Shape, Value
from netfold.ops import (
    Conv,
    ConvTranspose,
    GraphBuilder,
)
from netfold.ops.channels import per_channel, with_channels
from netfold.ops.unfolding import Blocks


def _per_axis(numbers: Sequence[int], count: int) -> tuple[int, ...]:
    return tuple(numbers) * count if len(numbers) == 1 else tuple(numbers)


@converts(*aten("conv1d", "conv2d", "conv3d"))
def conv(
    b: GraphBuilder,
    call: Call,
    x: Value,
    weights: Value,
    bias: Value | None,
    strides: Sequence[int],
    padding: Sequence[int] | str,
    dilations: Sequence[int],
    groups: int,
) -> Value:
    """The padding "same" puts an odd cell last."""
    count = weights.rank - 2
    (x, restore), dilations = batched(b, x, count), _per_axis(dilations, count)
    if isinstance(padding, str):
        totals = [(taps - 1) * apart * (padding == "same") for taps, apart in zip(weights.shape[2:], dilations)]
    else:
        totals = [2 * amount for amount in _per_axis(padding, count)]
    op = Conv(_per_axis(strides, count), dilations, tuple((total // 2, total - total // 2) for total in totals), groups)
    return restore(per_channel(b, b.emit(op, with_channels(b, x, weights.shape[1] * groups), weights), None, bias))


@converts(*aten("conv_transpose1d", "conv_transpose2d", "conv_transpose3d"))
def conv_transpose(
    b: GraphBuilder,
    call: Call,
    x: Value,
    weights: Value,
    bias: Value | None,
    strides: Sequence[int],
    padding: Sequence[int],
    output_padding: Sequence[int],
    groups: int,
    dilations: Sequence[int],
) -> Value:
    count = weights.rank - 2
    x, restore = batched(b, x, count)
    crops = tuple(
        (crop, crop - more) for crop, more in zip(_per_axis(padding, count), _per_axis(output_padding, count))
    )
    op = ConvTranspose(_per_axis(strides, count), _per_axis(dilations, count), crops, groups)
    return restore(per_channel(b, b.emit(op, with_channels(b, x, weights.shape[0]), weights), None, bias))


@converts("aten.convolution", "aten._convolution")
def convolution(b: GraphBuilder, call: Call, x: Value, weights: Value, bias: Value | None, *settings: Any) -> Value:
    strides, padding, dilations, transposed, output_padding, groups, *_ = settings
    if transposed:
        return conv_transpose(b, call, x, weights, bias, strides, padding, output_padding, groups, dilations)
    return conv(b, call, x, weights, bias, strides, padding, dilations, groups)


@converts("aten.im2col")
def unfold(b: GraphBuilder, call: Call, x: Value, *window: Sequence[int]) -> Value:
    x, restore = batched(b, x, 2)
    return restore(_blocks(*window).unfolded(b, x))


@converts("aten.col2im")
def fold(b: GraphBuilder, call: Call, x: Value, image: Shape, *window: Sequence[int]) -> Value:
    x, restore = batched(b, x, 1)
    return restore(_blocks(*window).folded(b, x, tuple(image)))


def _blocks(taps: Sequence[int], dilations: Sequence[int], padding: Sequence[int], strides: Sequence[int]) -> Blocks:
    return Blocks(tuple(taps), tuple(strides), tuple(dilations), tuple(zip(padding, padding)))
