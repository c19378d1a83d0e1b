"""Reductions. The reduced axes stay, with size 1."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, get_args

import numpy as np

from netfold.ir import Array, DType, Op, Shape, TensorType, dtypes, require
from netfold.ir.op import T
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

    def selected(self, operands: Sequence[T]) -> Sequence[T]:
        return operands if self.kind in ("max", "min") else ()

    def permutable(self, *operands: TensorType) -> int:
        return 1

    @property
    def combiner(self) -> str:
        """The pointwise function that takes in one more element."""
        return {"sum": "add", "mean": "add", "prod": "mul"}.get(self.kind, self.kind)

    def identity(self, dtype: DType) -> float:
        return {"prod": 1, "max": dtypes.lowest(dtype), "min": dtypes.highest(dtype)}.get(self.kind, 0)

    def infer(self, *operands: TensorType) -> TensorType:
        (x,) = operands
        require_axes(self.axes, x.rank)
        require(self.kind in get_args(ReduceKind), "there is no such reduction")
        require(x.dtype != dtypes.BOOL or self.kind in ("max", "min"), "it is not defined for bool")
        return x.with_shape(reduced_shape(x.shape, self.axes))

    def evaluate(self, *operands: Array) -> Array:
        dtype, x = operands[0].dtype, widened(operands[0])
        floating = dtypes.is_float(dtype)
        combine: Any = FUNCTIONS[self.combiner].meaning
        carried = np.float64 if floating and self.combiner == "add" else x.dtype
        result = combine.reduce(x, self.axes, carried, keepdims=True, initial=self.identity(dtype))
        if self.kind == "mean":
            wide = np.dtype(np.float64 if floating else dtype.kind + "8")
            count = np.array(math.prod(x.shape[axis] for axis in self.axes), wide)
            result = FUNCTIONS["div"].meaning(np.asarray(result, wide), count)
        return np.asarray(result).astype(dtype, copy=False)
