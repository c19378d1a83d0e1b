"""Between the integers that a file stores and the numbers that they stand for."""

from __future__ import annotations

from collections.abc import Sequence

from netfold.importers.tflite.tensors import Quantization
from netfold.ir import Op, TensorType, Value, dtypes, require
from netfold.ops import Dequantize, GraphBuilder, Quantize


class WeightKeepingBuilder(GraphBuilder):
    """Leaves even small quantised constants as integers, so that every layer of a model has the same pattern."""

    def fold(self, op: Op, operands: tuple[Value, ...], results: tuple[TensorType, ...]) -> tuple[Value, ...] | None:
        return None if isinstance(op, Dequantize) and results[0].rank else super().fold(op, operands, results)


def dequantized(b: GraphBuilder, x: Value, quantization: Quantization | None) -> Value:
    if quantization is None:
        return x
    return b.emit(Dequantize(quantization.axis), x, b.constant(quantization.scale), b.constant(quantization.zero))


def quantized(b: GraphBuilder, x: Value, quantization: Quantization) -> Value:
    parameters = b.constant(quantization.scale), b.constant(quantization.zero)
    return b.emit(Quantize(quantization.axis), b.cast(x, dtypes.FLOAT32), *parameters)


def rearranged(b: GraphBuilder, weights: Value, order: Sequence[int]) -> Value:
    """A transpose, which quantised weights undergo as integers."""
    require(weights.rank == len(order), f"its weights {weights.type} must have {len(order)} axes")
    if not isinstance(weights.op, Dequantize):
        return b.transpose(weights, order)
    integers, scale, zero = weights.operands
    axis = list(order).index(weights.op.axis) if scale.rank else 0
    return b.emit(Dequantize(axis), b.transpose(integers, order), scale, zero)
