"""The discrete Fourier transform."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from netfold.ir import Array, Dim, Guard, Op, TensorType, dims, dtypes, require
from netfold.ops.pointwise import widened


@dataclass(frozen=True)
class Fft(Op):
    """The transform of `length` points along `axis`, which is first cut or filled with zeros to fit.

    The last axis holds a real part and, if its size is 2, an imaginary one. The inverse divides by the length.
    `onesided` relates a real signal to the first `length // 2 + 1` bins of its spectrum, in either direction.
    """

    name = "fft"
    axis: int
    length: Dim
    inverse: bool = False
    onesided: bool = False

    def infer(self, *operands: TensorType) -> TensorType:
        (x,) = operands
        require(dtypes.is_float(x.dtype), f"it is not defined for {x.dtype.name}")
        require(0 <= self.axis < x.rank - 1, "the axis must come before the last one")
        halves = self.onesided and not self.inverse
        count = self.length // 2 + 1 if halves else self.length
        parts = 1 if self.onesided and self.inverse else 2
        return x.with_shape((*x.shape[: self.axis], count, *x.shape[self.axis + 1 : -1], parts))

    def guards(self, *operands: TensorType) -> list[Guard]:
        parts, real = operands[0].shape[-1], self.onesided and not self.inverse
        reason = "a one-sided transform takes a real signal" if real else "the last axis must have size 1 or 2"
        return [
            Guard(1, "<=", self.length, "a transform needs a point"),
            Guard(1, "<=", parts, reason),
            Guard(parts, "<=", 1 if real else 2, reason),
        ]

    def evaluate(self, *operands: Array) -> Array:
        (x,) = operands
        wide, length = np.ascontiguousarray(widened(x)), dims.evaluate(self.length, {})
        signal = (wide.view(np.result_type(wide.dtype, np.complex64)) if x.shape[-1] == 2 else wide)[..., 0]
        if self.inverse and self.onesided:
            return np.fft.irfft(signal, length, self.axis)[..., None].astype(x.dtype)
        transform = np.fft.ifft if self.inverse else np.fft.rfft if self.onesided else np.fft.fft
        spectrum = transform(signal, length, self.axis)
        return np.stack([spectrum.real, spectrum.imag], -1).astype(x.dtype)
