"""Matrix products."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from netfold.ir import Array, Dim, Op, TensorType, dtypes, require
from netfold.ops.pointwise import widened

_BLOCK = 16  # at least this many terms are added apart from the others


@dataclass(frozen=True)
class MatMul(Op):
    """[..., M, K] times either [..., K, N] with the same batch axes, or one shared [K, N]."""

    name = "matmul"
    takes_epilogue = True

    def infer(self, *operands: TensorType) -> TensorType:
        left, right = operands
        require(left.dtype == right.dtype != dtypes.BOOL, "the operands must have the same numeric type")
        require(left.rank >= 2 and right.rank >= 2, "the operands must be matrices")
        require(right.rank == 2 or left.shape[:-2] == right.shape[:-2], "the batch axes differ")
        require(left.shape[-1] == right.shape[-2], "the inner sizes differ")
        return left.with_shape((*left.shape[:-1], right.shape[-1]))

    def evaluate(self, *operands: Array) -> Array:
        left, _ = operands
        return np.asarray(np.matmul(*(widened(x, left.shape[-1] // _BLOCK) for x in operands))).astype(
            left.dtype, copy=False
        )

    def flops(self, operands: Sequence[TensorType], result: TensorType) -> Dim:
        return 2 * result.size * operands[0].shape[-1]
