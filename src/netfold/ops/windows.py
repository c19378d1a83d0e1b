"""Ops that slide a window over the spatial axes of [batch, channels, *spatial]."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from netfold import limits
from netfold.errors import GraphError
from netfold.ir import Array, Dim, Guard, Op, Shape, TensorType, dims, dtypes, require
from netfold.ir.op import T
from netfold.ops.movement import Pad, Padding, negated, subscript
from netfold.ops.pointwise import widened

_BATCH_AND_CHANNELS: Padding = ((0, 0), (0, 0))


def extent(taps: int, dilation: int) -> int:
    """How many cells a dilated window spans."""
    return (taps - 1) * dilation + 1


def same_padding(spatial: Shape, strides: Sequence[int], extents: Iterable[int], odd_first: bool = False) -> Padding:
    """What gives `ceil(size / stride)` positions. An odd cell goes last, unless `odd_first`."""
    axes = zip(spatial, strides, extents)
    totals = (dims.maximum((dims.ceil_divide(size, step) - 1) * step + span - size, 0) for size, step, span in axes)
    pairs = ((total // 2, total - total // 2) for total in totals)
    return tuple((after, before) if odd_first else (before, after) for before, after in pairs)


@dataclass(frozen=True)
class Windowed(Op):
    takes_epilogue = True
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    padding: Padding

    @property
    def spatial_axes(self) -> tuple[int, ...]:
        return tuple(range(2, 2 + len(self.strides)))

    @property
    def no_padding(self) -> Padding:
        return ((0, 0),) * len(self.padding)

    def with_height(self) -> Self:
        """The op with one more spatial axis in front, of a single cell."""
        return replace(
            self, strides=(1, *self.strides), dilations=(1, *self.dilations), padding=((0, 0), *self.padding)
        )

    def same_side(self, spatial: Shape, window: Sequence[int]) -> str | None:
        """Where the odd cell goes, "upper" or "lower", if the padding is `same_padding`."""
        extents = list(map(extent, window, self.dilations))
        sides = {same_padding(spatial, self.strides, extents, side == "lower"): side for side in ("lower", "upper")}
        return sides.get(self.padding)

    def _check(self, x: TensorType, window: tuple[int, ...]) -> None:
        lengths = {len(self.strides), len(self.dilations), len(self.padding), len(window), x.rank - 2}
        require(
            len(lengths) == 1 and x.rank > 2, "it needs a window, stride, dilation and padding for each spatial axis"
        )
        require(min(self.strides + self.dilations + window) > 0, "windows, strides and dilations must be positive")
        require(x.dtype != dtypes.BOOL, "it is not defined for bool")
        limits.WINDOW.require(math.prod(window), "its window")
        limits.require_tensor(self._padded_shape(x), x.dtype.itemsize, "its padded input")

    def _padded_shape(self, x: TensorType) -> Shape:
        axes = zip(x.shape[2:], self.padding)
        return (*x.shape[:2], *(size + sum(dims.static(amounts) or ()) for size, amounts in axes))

    def folds(self, *operands: TensorType) -> bool:
        """Long strides can make a small result of vast padding."""
        x = operands[0]
        added = (dims.product(self._padded_shape(x)) - x.size) * x.dtype.itemsize
        return dims.provably_at_most(added, limits.FOLDED_OPERAND_BYTES)

    def _positions(self, spatial: Shape, window: tuple[int, ...]) -> Shape:
        axes = zip(spatial, window, self.strides, self.dilations, self.padding)
        return tuple(
            (size + before + after - extent(taps, dilation)) // stride + 1
            for size, taps, stride, dilation, (before, after) in axes
        )

    def _window_guards(self, spatial: Shape, window: tuple[int, ...]) -> Iterator[Guard]:
        for size, taps, dilation, (before, after) in zip(spatial, window, self.dilations, self.padding):
            yield from (Guard(0, "<=", amount, "padding cannot be negative") for amount in (before, after))
            yield Guard(extent(taps, dilation), "<=", size + before + after, "the window must fit in the padded input")

    def _under_taps(self, padded: Array, window: tuple[int, ...], positions: Shape) -> Iterator[tuple[Array, Shape]]:
        """For each tap of the window, a view of the cells that it meets as the window slides."""
        for tap in np.ndindex(*window):
            axes = zip(tap, self.dilations, self.strides, positions)
            cells = (slice(at * apart, at * apart + count * stride, stride) for at, apart, stride, count in axes)
            yield subscript(padded, ..., *cells), tap


def _window_of(weights: TensorType) -> tuple[int, ...]:
    shape = dims.static(weights.shape)
    if shape is None:
        raise GraphError("the shape of the weights must be fixed")
    return shape[2:]


def _mix_channels(x: Array, matrices: Array) -> Array:
    """[batch, groups * in, *spatial] times [groups, out, in] gives [batch, groups * out, *spatial]."""
    groups, outputs, inputs = matrices.shape
    columns = x.reshape(len(x), groups, inputs, math.prod(x.shape[2:]))
    mixed = matrices * columns if inputs == 1 else np.ascontiguousarray(matrices) @ columns
    return np.asarray(mixed).reshape(len(x), groups * outputs, *x.shape[2:])


@dataclass(frozen=True)
class Conv(Windowed):
    """Cross-correlation with weights [out channels, in channels / groups, *window], over zero padding."""

    name = "conv"
    groups: int = 1

    def is_depthwise(self, weights: Shape) -> bool:
        return self.groups > 1 and weights[:2] == (self.groups, 1)

    def infer(self, *operands: TensorType) -> TensorType:
        x, weights = operands
        self._check(x, _window_of(weights))
        require(x.dtype == weights.dtype, "the input and the weights must have the same type")
        require(self.groups > 0 and weights.shape[0] % self.groups == 0, "the groups must divide the output channels")
        require(x.shape[1] == weights.shape[1] * self.groups, f"the channels do not fit {self.groups} group(s)")
        return x.with_shape((x.shape[0], weights.shape[0], *self._positions(x.shape[2:], _window_of(weights))))

    def guards(self, *operands: TensorType) -> Iterator[Guard]:
        return self._window_guards(operands[0].shape[2:], _window_of(operands[1]))

    def evaluate(self, *operands: Array) -> Array:
        x, weights = (widened(each, math.prod(operands[1].shape[2:])) for each in operands)
        window = weights.shape[2:]
        grouped = weights.reshape(self.groups, len(weights) // self.groups, *weights.shape[1:])
        padded = Pad(_BATCH_AND_CHANNELS + self.padding).evaluate(x)
        taps = self._under_taps(padded, window, self._positions(x.shape[2:], window))
        total = functools.reduce(np.add, (_mix_channels(cells, subscript(grouped, ..., *tap)) for cells, tap in taps))
        return total.astype(operands[0].dtype, copy=False)

    def flops(self, operands: Sequence[TensorType], result: TensorType) -> Dim:
        return 2 * result.size * dims.product(operands[1].shape[1:])


@dataclass(frozen=True)
class ConvTranspose(Windowed):
    """The gradient of Conv, with weights [in channels, out channels / groups, *window].

    `padding` is cropped from the full result, and a negative amount extends it with zeros.
    """

    name = "conv_transpose"
    groups: int = 1

    def _full(self, spatial: Shape, window: tuple[int, ...]) -> Shape:
        axes = zip(spatial, window, self.strides, self.dilations)
        return tuple((size - 1) * stride + extent(taps, dilation) for size, taps, stride, dilation in axes)

    def infer(self, *operands: TensorType) -> TensorType:
        x, weights = operands
        self._check(x, _window_of(weights))
        require(x.dtype == weights.dtype, "the input and the weights must have the same type")
        require(x.shape[1] == weights.shape[0], "the channels of the input and the weights differ")
        require(self.groups > 0 and x.shape[1] % self.groups == 0, "the groups must divide the input channels")
        full = self._full(x.shape[2:], _window_of(weights))
        limits.require_tensor(full, x.dtype.itemsize, "its result before cropping")
        spatial = (size - before - after for size, (before, after) in zip(full, self.padding))
        return x.with_shape((x.shape[0], weights.shape[1] * self.groups, *spatial))

    def guards(self, *operands: TensorType) -> Iterator[Guard]:
        for size, result in zip(operands[0].shape[2:], self.infer(*operands).shape[2:]):
            yield Guard(1, "<=", size, "a transposed convolution needs a cell on each spatial axis")
            yield Guard(0, "<=", result, "the padding cannot crop more than there is")

    def evaluate(self, *operands: Array) -> Array:
        x, weights = (widened(each, math.prod(operands[1].shape[2:])) for each in operands)
        window = weights.shape[2:]
        grouped = weights.reshape(self.groups, len(weights) // self.groups, *weights.shape[1:]).swapaxes(1, 2)
        spatial = dims.static(self._full(x.shape[2:], window)) or ()
        full = np.zeros((len(x), weights.shape[1] * self.groups, *spatial), x.dtype)
        for cells, tap in self._under_taps(full, window, x.shape[2:]):
            cells += _mix_channels(x, subscript(grouped, ..., *tap))
        signed = Pad(_BATCH_AND_CHANNELS + negated(self.padding))
        cropped = Pad(negated(signed.crops)).evaluate(Pad(signed.borders).evaluate(full))
        return cropped.astype(operands[0].dtype, copy=False)

    def flops(self, operands: Sequence[TensorType], result: TensorType) -> Dim:
        return 2 * operands[0].size * dims.product(operands[1].shape[1:])


@dataclass(frozen=True)
class Pool(Windowed):
    """The maximum or the average of each window. Padding never wins a maximum.

    An average divides by the cells of its window that lie in the input or in `counted`, the inner part of `padding`.
    A ceil mode is spelt as trailing padding that is not counted. A maximum counts nothing.
    """

    name = "pool"
    kind: Literal["max", "average"]
    window: tuple[int, ...]
    counted: Padding

    @property
    def label(self) -> str:
        return f"{self.kind}_pool"

    @property
    def uncounted(self) -> Padding:
        return tuple((whole[0] - part[0], whole[1] - part[1]) for whole, part in zip(self.padding, self.counted))

    def with_height(self) -> Self:
        return replace(super().with_height(), window=(1, *self.window), counted=((0, 0), *self.counted))

    def folds(self, *operands: TensorType) -> bool:
        return math.prod(self.window) <= limits.PARTS.most and super().folds(*operands)

    def selected(self, operands: Sequence[T]) -> Sequence[T]:
        return operands if self.kind == "max" else ()

    def infer(self, *operands: TensorType) -> TensorType:
        (x,) = operands
        self._check(x, self.window)
        require(len(self.counted) == len(self.padding), "it needs counted padding for each spatial axis")
        require(self.kind == "max" or (self.kind == "average" and dtypes.is_float(x.dtype)), "it is not defined")
        return x.with_shape(x.shape[:2] + self._positions(x.shape[2:], self.window))

    def guards(self, *operands: TensorType) -> Iterator[Guard]:
        yield from self._window_guards(operands[0].shape[2:], self.window)
        for counted, padding in zip(self.counted, self.padding):
            for part, whole in zip(counted, padding):
                yield Guard(0, "<=", part, "counted padding cannot be negative")
                yield Guard(part, "<=", whole, "only padding can be counted")

    def evaluate(self, *operands: Array) -> Array:
        x = widened(operands[0], math.prod(self.window))
        positions = self._positions(x.shape[2:], self.window)

        def combine(how: np.ufunc, padded: Array) -> Array:
            """An axis at a time, from the last."""
            axes = zip(self.window, self.dilations, self.strides, positions)
            for axis, (taps, apart, stride, count) in enumerate(reversed(list(axes))):
                later = (slice(None),) * axis
                cells = (slice(tap * apart, tap * apart + count * stride, stride) for tap in range(taps))
                padded = functools.reduce(how, (subscript(padded, ..., part, *later) for part in cells))
            return padded

        if self.kind == "max":
            padded = Pad(_BATCH_AND_CHANNELS + self.padding, value=dtypes.lowest(x.dtype)).evaluate(x)
            return combine(np.maximum, padded).astype(operands[0].dtype, copy=False)
        counts = Pad(self.uncounted).evaluate(Pad(self.counted, value=1).evaluate(np.ones(x.shape[2:], x.dtype)))
        sums = combine(np.add, Pad(_BATCH_AND_CHANNELS + self.padding).evaluate(x))
        return np.asarray(sums / combine(np.add, counts)).astype(operands[0].dtype, copy=False)
