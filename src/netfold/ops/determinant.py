"""Determinants."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from netfold.ir import Array, Op, TensorType, dtypes, require


@dataclass(frozen=True)
class Determinant(Op):
    """Of each square matrix in the last two axes."""

    name = "determinant"

    def infer(self, *operands: TensorType) -> TensorType:
        (x,) = operands
        require(x.rank >= 2 and x.shape[-1] == x.shape[-2], "it needs square matrices")
        require(dtypes.is_float(x.dtype), f"it is not defined for {x.dtype.name}")
        return x.with_shape(x.shape[:-2])

    def evaluate(self, *operands: Array) -> Array:
        (x,) = operands
        return np.asarray(np.linalg.det(x.astype(np.float64))).astype(x.dtype)
