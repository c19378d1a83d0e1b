"""The image ops that TensorFlow and TFLite share, as transposes around the canonical channels-first ones.

Values are [batch, *spatial, channels], or with `channels_last=False` [batch, channels, *spatial].
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from netfold.errors import UnsupportedError
from netfold.importers.batch_blocks import batch_to_space, space_to_batch
from netfold.ir import Dim, Guard, Shape, Value, dims, dtypes, require
from netfold.ops import Conv, ConvTranspose, GraphBuilder, Pool, Resize, channels, rearranging
from netfold.ops.constants import constant_array
from netfold.ops.movement import Padding
from netfold.ops.resize import size_ratio
from netfold.ops.windows import extent, same_padding

__all__ = [
    "Window",
    "batch_to_space",
    "conv",
    "conv_transpose",
    "depth_to_space",
    "from_channels_first",
    "local_response_norm",
    "pool",
    "resize_linear",
    "resize_nearest",
    "space_to_batch",
    "space_to_depth",
    "to_channels_first",
]


def to_channels_first(b: GraphBuilder, x: Value, channels_last: bool = True) -> Value:
    return b.transpose(x, (0, x.rank - 1, *range(1, x.rank - 1))) if channels_last else x


def from_channels_first(b: GraphBuilder, x: Value, channels_last: bool = True) -> Value:
    return b.transpose(x, (0, *range(2, x.rank), 1)) if channels_last else x


@dataclass(frozen=True)
class Window:
    """How a window slides, with an entry for each spatial axis."""

    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    padding: Literal["SAME", "VALID"] | Padding
    channels_last: bool = True

    def amounts(self, spatial: Shape, taps: Sequence[int]) -> Padding:
        """SAME gives `ceil(size / stride)` positions, and puts an odd cell of padding last."""
        if not isinstance(self.padding, str):
            return self.padding
        if self.padding == "VALID":
            return ((0, 0),) * len(spatial)
        return same_padding(spatial, self.strides, map(extent, taps, self.dilations))

    def operand(self, b: GraphBuilder, x: Value) -> Value:
        require(x.rank == len(self.strides) + 2, f"{x.type} does not have {len(self.strides)} spatial axes")
        require(min(self.strides + self.dilations) > 0, "strides and dilations must be positive")
        return to_channels_first(b, x, self.channels_last)


def _fixed_shape(weights: Value, x: Value) -> tuple[int, ...]:
    shape = dims.static(weights.shape)
    if shape is None:
        raise UnsupportedError(f"its weights {weights.type} have symbolic sizes")
    require(len(shape) == x.rank and 0 not in shape, f"the weights {weights.type} do not fit {x.type}")
    return shape


def conv(b: GraphBuilder, x: Value, weights: Value, window: Window, groups: int | None = None) -> Value:
    """With weights [out channels, in channels / groups, *taps]. By default the groups follow from the channels."""
    x = window.operand(b, x)
    _, depth, *taps = _fixed_shape(weights, x)
    if groups is None:
        groups = x.shape[1] // depth if isinstance(x.shape[1], int) else 1
    op = Conv(window.strides, window.dilations, window.amounts(x.shape[2:], taps), groups)
    y = b.emit(op, channels.with_channels(b, x, depth * groups), weights)
    return from_channels_first(b, y, window.channels_last)


def conv_transpose(
    b: GraphBuilder, x: Value, weights: Value, window: Window, spatial: Sequence[Dim], groups: int = 1
) -> Value:
    """The gradient of the convolution that `window` describes, for an input whose spatial sizes are `spatial`.

    The weights are [in channels, out channels / groups, *taps].
    """
    x = window.operand(b, x)
    depth, _, *taps = _fixed_shape(weights, x)
    require(len(spatial) == len(taps), f"its result needs {len(taps)} spatial sizes, not {list(spatial)}")
    crops = tuple(
        (before, (size - 1) * stride + span - before - goal)
        for size, goal, stride, span, (before, _) in zip(
            x.shape[2:], spatial, window.strides, map(extent, taps, window.dilations), window.amounts((*spatial,), taps)
        )
    )
    op = ConvTranspose(window.strides, window.dilations, crops, groups)
    return from_channels_first(b, b.emit(op, channels.with_channels(b, x, depth), weights), window.channels_last)


def pool(b: GraphBuilder, kind: Literal["max", "average"], x: Value, taps: Sequence[int], window: Window) -> Value:
    """An average counts no padding."""
    x = window.operand(b, x)
    padding = window.amounts(x.shape[2:], taps)
    op = Pool(window.strides, window.dilations, padding, kind, tuple(taps), ((0, 0),) * len(taps))
    return from_channels_first(b, b.emit(op, x), window.channels_last)


def _grid(b: GraphBuilder, x: Value, sizes: Sequence[Dim]) -> tuple[Value, Shape, tuple[tuple[Dim, Dim], ...]]:
    """`x` with its channels first, and the shape and the scales of its resize."""
    require(x.rank == len(sizes) + 2, f"{x.type} cannot be resized to {list(sizes)}")
    x = to_channels_first(b, x)
    return x, (*x.shape[:2], *sizes), ((1, 1), (1, 1), *map(size_ratio, sizes, x.shape[2:]))


def _resized(b: GraphBuilder, op: Resize, x: Value) -> Value:
    return from_channels_first(b, b.emit(op, x) if op.changed_axes(x.shape) else x)


def resize_linear(b: GraphBuilder, x: Value, sizes: Sequence[Dim], align_corners: bool, half_pixel: bool) -> Value:
    require(not (align_corners and half_pixel), "align_corners and half_pixel_centers exclude each other")
    x, shape, scales = _grid(b, x, sizes)
    if align_corners:
        return _resized(b, Resize(shape, scales, "linear", "align_corners"), x)
    return _resized(b, Resize(shape, scales, "linear", "half_pixel" if half_pixel else "asymmetric"), x)


def sample_places(b: GraphBuilder, source: Dim, result: Dim, align_corners: bool, half_pixel: bool) -> Value:
    """How far from the start of the source each cell of the result lies, in float32."""
    spare = dims.minimum(dims.maximum(result - 1, 0), 1) if align_corners else 0
    step = b.div(b.scalar(source - spare, dtypes.FLOAT32), result - spare)
    cells = b.stored_iota(result)
    return b.mul(b.add(b.cast(cells, dtypes.FLOAT32), 0.5 * half_pixel), step)


def _rounded_cells(b: GraphBuilder, source: Dim, result: Dim, half_pixel: bool) -> Value:
    """The nearest cells between aligned corners. Halves go up."""
    places = sample_places(b, source, result, True, half_pixel)
    below = b.pointwise("floor", places)
    return b.min(b.cast(b.select(b.less(b.sub(places, below), 0.5), below, b.add(below, 1)), dtypes.INT64), source - 1)


def resize_nearest(b: GraphBuilder, x: Value, sizes: Sequence[Dim], align_corners: bool, half_pixel: bool) -> Value:
    """The cells are found in float32, where a place that lies on a border may fall to either side of it."""
    first, shape, scales = _grid(b, x, sizes)
    if not align_corners and half_pixel:
        return _resized(b, Resize(shape, scales, "nearest", "half_pixel", "round_prefer_ceil", in_float32=True), first)
    if not align_corners:
        return _resized(b, Resize(shape, scales, "nearest", "asymmetric", "floor", in_float32=True), first)
    cells = [_rounded_cells(b, source, result, half_pixel) for source, result in zip(x.shape[1:], sizes)]
    if all(map(_are_exact, cells, x.shape[1:])):
        return _resized(b, Resize(shape, scales, "nearest", "align_corners", "round_prefer_ceil"), first)
    for axis, indices in enumerate(cells, 1):
        x = b.gather(x, indices, axis)
    return x


def _are_exact(cells: Value, source: Dim) -> bool:
    known = constant_array(cells)
    if known is None or not isinstance(source, int):
        return False
    gaps = max(len(known) - 1, 1)
    return np.array_equal(known, (2 * np.arange(len(known)) * (source - 1) + gaps) // (2 * gaps))


def _image(b: GraphBuilder, x: Value, block: int, channels_last: bool) -> Value:
    require(x.rank == 4 and block > 0, f"it needs four axes and a positive block size, not {x.type} and {block}")
    return to_channels_first(b, x, channels_last)


def space_to_depth(b: GraphBuilder, x: Value, block: int, channels_last: bool = True) -> Value:
    x = _image(b, x, block, channels_last)
    for size in x.shape[2:]:
        b.guard(Guard(size % block, "==", 0, f"the block size {block} must divide the height and the width"))
    return from_channels_first(b, rearranging.space_to_depth(b, x, block, cells_first=True), channels_last)


def depth_to_space(b: GraphBuilder, x: Value, block: int, channels_last: bool = True) -> Value:
    x = _image(b, x, block, channels_last)
    b.guard(Guard(x.shape[1] % block**2, "==", 0, f"a block of {block} by {block} must divide the channels"))
    return from_channels_first(b, rearranging.depth_to_space(b, x, block, cells_first=True), channels_last)


def local_response_norm(b: GraphBuilder, x: Value, radius: int, bias: float, alpha: float, beta: float) -> Value:
    """`alpha` scales the sum of the squares, not their mean."""
    require(x.rank >= 2 and radius >= 0, f"{x.type} has no window with a radius of {radius} channels")
    y = channels.response_normalised(b, to_channels_first(b, x), 2 * radius + 1, bias, alpha, beta)
    return from_channels_first(b, y)
