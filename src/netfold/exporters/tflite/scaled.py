"""Tensors whose integers stand for numbers, and the ops between them and floats."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from netfold import ops
from netfold.exporters.tflite.builtin import Builtin
from netfold.ir import TensorType, Value, dtypes
from netfold.ops import GraphBuilder
from netfold.ops.constants import constant_array
from netfold.ops.quant_params import QuantParams
from netfold.ops.quantized_layers import QuantizedWeights

Scaled = tuple[Value, QuantParams | None]


@dataclass(frozen=True)
class FakeQuantize(ops.Elementwise):
    """The nearest float that an int8 stands for. As one elementwise op on floats, it lets every float rule work."""

    label = "fake_quantize"
    foldable = False
    quantization: QuantParams

    def infer(self, *operands: TensorType) -> TensorType:
        return operands[0]


def emit_scaled(b: GraphBuilder, op: Builtin, operands: Sequence[Scaled], own: QuantParams | None) -> Value:
    """`op` on other operands, with a result of integers that mean what `own` says, or else of floats."""
    dtype, meanings = own.dtype if own else dtypes.FLOAT32, (*(meaning for _, meaning in operands), own)
    typed = replace(
        op, results=(TensorType(dtype, op.results[0].shape),), quantization=meanings if any(meanings) else ()
    )
    return b.emit(typed, *(value for value, _ in operands))


def quantize(b: GraphBuilder, x: Value, quantization: QuantParams) -> Value:
    return emit_scaled(b, Builtin("QUANTIZE", (), (x.type,)), [(x, None)], quantization)


def dequantize(b: GraphBuilder, x: Value, quantization: QuantParams | None) -> Value:
    return emit_scaled(b, Builtin("DEQUANTIZE", (), (x.type,)), [(x, quantization)], None)


def integers_behind(x: Value) -> tuple[Value, QuantParams] | None:
    """What `x` is dequantized from."""
    if not isinstance(x.op, Builtin) or x.op.kind != "DEQUANTIZE" or not x.op.quantization:
        return None
    quantization = x.op.quantization[0]
    return (x.operands[0], quantization) if quantization else None


def stored_weights(x: Value) -> QuantizedWeights | None:
    found = integers_behind(x)
    array = constant_array(found[0]) if found else None
    return None if found is None or array is None else QuantizedWeights(array, found[1])
