"""Tensors whose integers stand for numbers, and the ops between them and floats."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from netfold import ops
from netfold.exporters.tflite.builtin import Builtin, Quantization
from netfold.ir import Array, DType, TensorType, Value, dtypes
from netfold.ops import GraphBuilder
from netfold.ops.constants import constant_array

UNIT = Quantization((1.0,), (0,))
Scaled = tuple[Value, Quantization | None]


@dataclass(frozen=True)
class Snap(ops.Elementwise):
    """The nearest float that an int8 stands for. As one elementwise op on floats, it lets every float rule work."""

    quantization: Quantization

    @property
    def label(self) -> str:
        return "snap"

    @property
    def foldable(self) -> bool:
        return False

    def infer(self, *operands: TensorType) -> TensorType:
        return operands[0]


def emit_scaled(
    b: GraphBuilder, op: Builtin, operands: Sequence[Scaled], dtype: DType, own: Quantization | None
) -> Value:
    """`op` on other operands, with a result of `dtype` that means what `own` says."""
    meanings = (*(meaning for _, meaning in operands), own)
    typed = replace(
        op, results=(TensorType(dtype, op.results[0].shape),), quantization=meanings if any(meanings) else ()
    )
    return b.emit(typed, *(value for value, _ in operands))


def quantize(b: GraphBuilder, x: Value, quantization: Quantization, dtype: DType = dtypes.INT8) -> Value:
    return emit_scaled(b, Builtin("QUANTIZE", (), (x.type,)), [(x, None)], dtype, quantization)


def dequantize(b: GraphBuilder, x: Value, quantization: Quantization | None) -> Value:
    return emit_scaled(b, Builtin("DEQUANTIZE", (), (x.type,)), [(x, quantization)], dtypes.FLOAT32, None)


def integers_behind(x: Value) -> tuple[Value, Quantization] | None:
    """What `x` is dequantised from."""
    if not isinstance(x.op, Builtin) or x.op.kind != "DEQUANTIZE" or not x.op.quantization:
        return None
    quantization = x.op.quantization[0]
    return (x.operands[0], quantization) if quantization else None


def stored_weights(x: Value) -> tuple[Array, Quantization] | None:
    found = integers_behind(x)
    array = constant_array(found[0]) if found else None
    return None if found is None or array is None else (array, found[1])


def along(numbers: Sequence[float], axis: int, rank: int) -> Array:
    """One number, or one for each place along `axis`, ready to broadcast."""
    return np.reshape(numbers, [-1 if each == axis else 1 for each in range(rank)])


def encoded(array: Array, quantization: Quantization) -> Array:
    """The nearest int8."""
    with np.errstate(over="ignore"):
        steps = np.rint(np.nan_to_num(array) / np.float32(quantization.scale))
    return np.asarray(np.clip(steps + quantization.zero_point, -128, 127), np.int8)


def decoded(array: Array, quantization: Quantization) -> Array:
    return np.asarray((array.astype(np.float32) - quantization.zero_point) * np.float32(quantization.scale))
