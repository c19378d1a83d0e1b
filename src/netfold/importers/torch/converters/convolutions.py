"""Convolutions, and the blocks that they slide over."""

from __future__ import annotations

from collections.abc import Sequence

from netfold.importers.torch.converters.operands import (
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


@converts("aten.convolution")
def convolution(
    b: GraphBuilder,
    call: Call,
    x: Value,
    weights: Value,
    bias: Value | None,
    strides: Sequence[int],
    padding: Sequence[int],
    dilations: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
) -> Value:
    count = weights.rank - 2
    steps, borders = (_per_axis(strides, count), _per_axis(dilations, count)), _per_axis(padding, count)
    if transposed:
        crops = tuple((border, border - more) for border, more in zip(borders, _per_axis(output_padding, count)))
        result = b.emit(ConvTranspose(*steps, crops, groups), with_channels(b, x, weights.shape[0]), weights)
    else:
        op = Conv(*steps, tuple(zip(borders, borders)), groups)
        result = b.emit(op, with_channels(b, x, weights.shape[1] * groups), weights)
    return per_channel(b, result, None, bias)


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
