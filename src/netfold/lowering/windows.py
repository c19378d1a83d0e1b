"""Windows as a kernel walks them, and a transposed convolution as ordinary ones."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

from netfold import limits
from netfold.ir import Dim, Shape, dims
from netfold.lowering.epilogues import EpilogueViews
from netfold.lowering.views import View
from netfold.ops import Conv, ConvTranspose, Pool
from netfold.ops.windows import extent


@dataclass(frozen=True)
class WindowAxis:
    """Tap `t` of output `o` reads cell `o * stride - before + t * dilation`, if that is from 0 to `size - 1`."""

    taps: int
    stride: int
    dilation: int
    before: Dim
    size: Dim
    padded: bool  # False where every tap is known to be inside
    counted: tuple[Dim, Dim] = (0, 0)  # the padding that an average counts


def _window_axis(taps: int, stride: int, dilation: int, before: Dim, size: Dim, outputs: Dim) -> WindowAxis:
    reach = (outputs - 1) * stride + extent(taps, dilation) - before
    inside = dims.provably_at_most(before, 0) and dims.provably_at_most(reach, size)
    return WindowAxis(taps, stride, dilation, before, size, not inside)


def window_of(op: Conv | Pool, window: Shape, x: View, result: Shape) -> tuple[WindowAxis, ...]:
    axes = zip(dims.static(window) or (), op.strides, op.dilations, op.padding, x.shape[2:], result[2:])
    return tuple(
        _window_axis(taps, stride, dilation, before, size, outputs)
        for taps, stride, dilation, (before, _), size, outputs in axes
    )


def weights_by_tap(conv: Conv | ConvTranspose, weights: View) -> View:
    """As [group, *taps, in channel, out channel]."""
    grouped = weights.split_axis(0, conv.groups, weights.shape[0] // conv.groups)
    return grouped.transpose((0, *range(3, grouped.rank), *((2, 1) if isinstance(conv, Conv) else (1, 2))))


def transposed_phases(
    conv: ConvTranspose, x: View, by_tap: View, epilogue: EpilogueViews
) -> Iterator[tuple[View, tuple[WindowAxis, ...], EpilogueViews]]:
    """The outputs with the same remainders by the strides form an ordinary convolution with some of the taps.

    Gives the weights, the window and the epilogue of each.
    """
    limits.PARTS.require(math.prod(conv.strides), f"a transposed convolution with the strides {list(conv.strides)}")
    for phase in itertools.product(*map(range, conv.strides)):
        part, part_epilogue, window = by_tap, epilogue, []
        for axis, (remainder, stride, dilation) in enumerate(zip(phase, conv.strides, conv.dilations)):
            shift = remainder + dims.evaluate(conv.padding[axis][0], {})
            every = range(dims.evaluate(by_tap.shape[1 + axis], {}))
            taps = [tap for tap in every if (shift - tap * dilation) % stride == 0]
            last, common = max(taps, default=0), math.gcd(stride, dilation)
            outputs = dims.ceil_divide(epilogue.shape[2 + axis] - remainder, stride)
            part = part.slice_axis(1 + axis, last, len(taps), -stride // common)
            views = (view.slice_axis(2 + axis, remainder, outputs, stride) for view in part_epilogue.views)
            part_epilogue = EpilogueViews(epilogue.formula, tuple(views))
            before = (last * dilation - shift) // stride
            window.append(_window_axis(len(taps), 1, dilation // common, before, x.shape[2 + axis], outputs))
        if 0 not in part_epilogue.shape:
            yield part, tuple(window), part_epilogue
