"""What the windows of a convolution or a pool read from the border that a pad has added."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from netfold.ir import Dim, Shape, dims
from netfold.ops import Pad
from netfold.ops.movement import PadMode
from netfold.ops.windows import Windowed, extent

_FILL = -1  # the source of a cell in a constant border
_LONGEST_REACH = 128  # cells

# The elements of the input that one window reads directly, and those that it reads through the border.
Test: TypeAlias = Callable[[set[int], set[int]], bool]


@dataclass(frozen=True)
class _Axis:
    taps: int
    stride: int
    dilation: int
    mode: PadMode
    border: tuple[int, ...]  # the pad's, before and after
    padding: tuple[int, ...]  # the op's own, outside the border

    @property
    def reach(self) -> int:
        return extent(self.taps, self.dilation) + self.stride + sum(self.border) + sum(self.padding)

    def telling_sizes(self, size: Dim) -> range:
        """Sizes that stand for all that `size` can be.

        Once no window is near both ends, a longer axis differs only by its remainder modulo the stride.
        """
        low, high = dims.bounds(size)
        low, long = max(low, 0 if self.mode == "constant" else 1), 2 * self.reach
        skipped = max(low - long, 0) // self.stride * self.stride
        return range(low - skipped, min(high - skipped, long + 2 * self.stride) + 1)

    def windows(self, size: int) -> Iterator[tuple[set[int], set[int]]]:
        before, after = self.border
        sources = Pad(((before, after),), self.mode, _FILL).evaluate(np.arange(size)).tolist()
        span = extent(self.taps, self.dilation)
        for start in range(-self.padding[0], len(sources) + self.padding[1] - span + 1, self.stride):
            cells = [cell for cell in range(start, start + span, self.dilation) if 0 <= cell < len(sources)]
            inside = range(before, before + size)
            yield {sources[at] for at in cells if at in inside}, {sources[at] for at in cells if at not in inside}


def every_window(test: Test, shape: Shape, pad: Pad, op: Windowed, window: Shape) -> bool:
    """Whether `test` provably holds along each spatial axis, where `op` follows `pad` on an input of this shape."""
    axes = zip(shape[2:], pad.amounts[2:], op.padding, window, op.strides, op.dilations)
    for size, amounts, own, taps, stride, dilation in axes:
        if amounts == (0, 0):
            continue
        border, padding = dims.static(amounts), dims.static(own)
        if border is None or padding is None or not isinstance(taps, int):
            return False
        axis = _Axis(taps, stride, dilation, pad.mode, border, padding)
        if axis.reach > _LONGEST_REACH:
            return False
        if not all(test(*reads) for length in axis.telling_sizes(size) for reads in axis.windows(length)):
            return False
    return True


def misses_border(direct: set[int], bordering: set[int]) -> bool:
    return not bordering


def reads_nothing_new(direct: set[int], bordering: set[int]) -> bool:
    """The border only repeats elements that the window holds anyway."""
    return bordering <= direct


def never_only_border(direct: set[int], bordering: set[int]) -> bool:
    return bool(direct) or not bordering
