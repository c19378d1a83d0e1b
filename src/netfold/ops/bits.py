"""Reading the bits of one type as another."""

from __future__ import annotations

from dataclasses import dataclass

from netfold.ir import Array, DType, Op, TensorType, dtypes, require


@dataclass(frozen=True)
class BitCast(Op):
    """The types have the same width. Any byte but zero is a true bool."""

    name = "bit_cast"
    dtype: DType

    def infer(self, *operands: TensorType) -> TensorType:
        (x,) = operands
        require(x.dtype.itemsize == self.dtype.itemsize, f"{self.dtype.name} has another width")
        return TensorType(self.dtype, x.shape)

    def evaluate(self, *operands: Array) -> Array:
        (x,) = operands
        return x.astype(self.dtype) if self.dtype == dtypes.BOOL else x.view(self.dtype)
