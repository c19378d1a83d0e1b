"""Running sums and products."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np

from netfold.ir import Array, Op, TensorType, dtypes, require
from netfold.ops.movement import require_axes
from netfold.ops.pointwise import widened


@dataclass(frozen=True)
class Cumulative(Op):
    """Each element combines those up to it along `axis`: from the end if `reverse`, and less itself if `exclusive`."""

    name = "cumulative"
    kind: Literal["sum", "prod"]
    axis: int
    exclusive: bool = False
    reverse: bool = False

    @property
    def label(self) -> str:
        return f"cumulative_{self.kind}"

    def permutable(self, *operands: TensorType) -> int:
        return 1

    def infer(self, *operands: TensorType) -> TensorType:
        (x,) = operands
        require_axes([self.axis], x.rank)
        require(self.kind in ("sum", "prod"), "there is no such reduction")
        require(x.dtype != dtypes.BOOL, "it is not defined for bool")
        return x

    def evaluate(self, *operands: Array) -> Array:
        x, step = widened(operands[0]), -1 if self.reverse else 1
        combine = np.add if self.kind == "sum" else np.multiply
        result = np.full(x.shape, combine.identity, dtypes.FLOAT64 if dtypes.is_float(x.dtype) else x.dtype)
        source, target = (np.moveaxis(array, self.axis, 0)[::step] for array in (x, result))
        if self.exclusive:
            source, target = source[:-1], target[1:]
        combine.accumulate(source, 0, result.dtype, target)
        return result.astype(operands[0].dtype, copy=False)
