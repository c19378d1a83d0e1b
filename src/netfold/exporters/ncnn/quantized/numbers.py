"""What the integers of a quantised graph stand for."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from netfold import ops
from netfold.ir import Array, DType, Node, Tensor, dtypes
from netfold.ops.constants import constant_array

MOST_STEPS = 127  # ncnn's integers go from -127 to 127


@dataclass(frozen=True)
class Grid:
    """The numbers (q - zero) * scale, for every q of `dtype`."""

    scale: float
    zero: int
    dtype: DType

    def number(self, integer: float) -> float:
        return (integer - self.zero) * self.scale

    @property
    def range(self) -> tuple[float, float]:
        limits = np.iinfo(self.dtype)
        return self.number(limits.min), self.number(limits.max)

    @property
    def is_symmetric(self) -> bool:
        return self.zero == np.iinfo(self.dtype).max - MOST_STEPS

    @property
    def limit(self) -> float:
        """The number that ncnn's 127 is to stand for. Of a symmetric grid, only the step at -128 is lost."""
        low, high = self.range
        return high if self.is_symmetric else max(-low, high)


def grid_of(node: Node) -> Grid | None:
    """Of a Quantize or Dequantize of at most 16 bits, with one constant scale and zero point."""
    if not isinstance(node.op, ops.Quantize | ops.Dequantize):
        return None
    scale, zero = map(constant_array, node.inputs[1:])
    if scale is None or zero is None or scale.dtype != dtypes.FLOAT32 or zero.dtype.itemsize > 2:
        return None
    if len(np.unique(scale)) != 1 or len(np.unique(zero)) != 1 or not 0 < scale.flat[0] < math.inf:
        return None
    return Grid(float(scale.flat[0]), int(zero.flat[0]), zero.dtype)


@dataclass(frozen=True)
class Steps:
    """A constant as `counts * scales`. Both have its shape, and no scale is negative."""

    counts: Array
    scales: Array

    def moved(self, op: ops.Transpose | ops.Reshape) -> Steps:
        return Steps(op.evaluate(self.counts), op.evaluate(self.scales))

    def scales_along(self, axis: int) -> Array | None:
        """One for each place along `axis`, with size 1 on the other axes. None if they vary along another."""
        first = self.scales[tuple(slice(None if at == axis else 1) for at in range(self.scales.ndim))]
        return first if (self.scales == first).all() else None


def steps_of(node: Node) -> Steps | None:
    """Of a Dequantize of a constant of at most 8 bits."""
    if not isinstance(node.op, ops.Dequantize):
        return None
    integers, scale, zero = map(constant_array, node.inputs)
    if integers is None or scale is None or zero is None or integers.dtype.itemsize > 1 or not integers.size:
        return None
    if scale.dtype != dtypes.FLOAT32 or not (np.isfinite(scale) & (scale >= 0)).all():
        return None
    axis, block_size = node.op.axis, node.op.block_size

    def spread(parameter: Array) -> Array:
        if block_size:
            return parameter.take(np.arange(integers.shape[axis]) // block_size, axis)
        shape = (-1, *(1,) * (integers.ndim - axis - 1)) if parameter.ndim else ()
        return np.broadcast_to(parameter.reshape(shape), integers.shape)

    return Steps(integers.astype(np.int16) - spread(zero.astype(np.int16)), spread(scale))


@dataclass(frozen=True)
class Int8Weights(ops.Constant):
    """Weights that are also `integers * scales`, for a layer that may round its input to 127ths of `limit`.

    `scales` has an entry for each output channel. A rule that knows nothing of this reads the floats, which is right.
    """

    integers: Tensor
    scales: Tensor
    limit: float
