"""Reductions. The reduced axes stay, with size 1."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal, TypeAlias, get_args

import numpy as np

from netfold.ir import Array, Op, Shape, TensorType, dtypes, require
from netfold.ops.movement import require_axes
from netfold.ops.pointwise import FUNCTIONS, widened

ReduceKind: TypeAlias = Literal["sum", "mean", "prod", "max", "min"]


def reduced_shape(shape: Shape, axes: tuple[int, ...]) -> Shape:
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape))


@dataclass(frozen=True)
class Reduce(Op):
    """No elements give the identity, or NaN for a mean. An integer mean is the wrapped sum divided toward zero."""

    name = "reduce"
    kind: ReduceKind
    axes: tuple[int, ...]

    @property
    def label(self) -> str:
        return f"reduce_{self.kind}"

    def infer(self, *operands: TensorType) -> TensorType:
        (x,) = operands
        require_axes(self.axes, x.rank)
        require(self.kind in get_args(ReduceKind), "there is no such reduction")
        require(x.dtype != dtypes.BOOL or self.kind in ("max", "min"), "it is not defined for bool")
        return x.with_shape(reduced_shape(x.shape, self.axes))

    def evaluate(self, *operands: Array) -> Array:
        dtype, x = operands[0].dtype, widened(operands[0])
        floating = dtypes.is_float(dtype)
        if self.kind == "max":
            result = np.maximum.reduce(x, self.axes, keepdims=True, initial=dtypes.lowest(dtype))
        elif self.kind == "min":
            result = np.minimum.reduce(x, self.axes, keepdims=True, initial=dtypes.highest(dtype))
        elif self.kind == "prod":
            result = np.multiply.reduce(x, self.axes, x.dtype, keepdims=True)
        else:
            result = np.add.reduce(x, self.axes, np.float64 if floating else dtype, keepdims=True)
        if self.kind == "mean":
            wide = np.dtype(np.float64 if floating else dtype.kind + "8")
            count = np.array(math.prod(x.shape[axis] for axis in self.axes), wide)
            result = FUNCTIONS["div"].meaning(np.asarray(result, wide), count)
        return np.asarray(result).astype(dtype, copy=False)
