"""Between the integers that a file stores and the numbers that they stand for."""

from __future__ import annotations

from netfold.importers.tflite.tensors import Quantization
from netfold.ir import Value, dtypes
from netfold.ops import Dequantize, GraphBuilder, Quantize


def dequantized(b: GraphBuilder, x: Value, quantization: Quantization | None) -> Value:
    if quantization is None:
        return x
    return b.emit(Dequantize(quantization.axis), x, b.constant(quantization.scale), b.constant(quantization.zero))


def quantized(b: GraphBuilder, x: Value, quantization: Quantization) -> Value:
    parameters = b.constant(quantization.scale), b.constant(quantization.zero)
    return b.emit(Quantize(quantization.axis), b.cast(x, dtypes.FLOAT32), *parameters)
