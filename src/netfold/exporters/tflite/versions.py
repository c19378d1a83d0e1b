"""The first version of a builtin op that has all that a use of it needs. An older runtime then refuses the file."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from netfold.exporters.tflite.builtin import ACTIVATION, Builtin
from netfold.exporters.tflite.kernels import KERNELS
from netfold.ir import TensorType

_INT8_SECOND = (
    *("CONCATENATION", "GATHER", "RESIZE_NEAREST_NEIGHBOR", "SLICE", "STRIDED_SLICE", "TOPK_V2", "TRANSPOSE"),
    *("DEQUANTIZE", "ADD", "SUB", "MUL", "MAXIMUM", "MINIMUM", "MEAN", "REDUCE_MAX", "BATCH_MATMUL", "RESIZE_BILINEAR"),
    *("AVERAGE_POOL_2D", "MAX_POOL_2D", "PAD", "PADV2", "MIRROR_PAD", "SOFTMAX", "LOGISTIC", "TANH", "RELU", "RELU6"),
)
_BY_TYPE = {
    **{(kind, "int8"): 2 for kind in _INT8_SECOND},
    **{(kind, "bool"): 3 for kind in ("GATHER", "STRIDED_SLICE", "TRANSPOSE")},
    ("CONV_2D", "int8"): 3,
    ("DEPTHWISE_CONV_2D", "int8"): 3,
    ("FULLY_CONNECTED", "int8"): 4,
    ("ADD", "int64"): 4,
    ("SUB", "int64"): 4,
    ("MUL", "int64"): 5,
    ("DEQUANTIZE", "float16"): 3,
    ("BROADCAST_TO", "int8"): 3,
}
_BEYOND_FOUR_AXES = {"PAD": 4, "PADV2": 4, "SLICE": 5, "STRIDED_SLICE": 4, "TRANSPOSE": 4}
_BROADCASTING_BEYOND_FOUR_AXES = {"SUB": 3, "DIV": 2, "MAXIMUM": 3, "MINIMUM": 3}
_CAST_TYPES = {"uint32": 2, "int8": 3, "uint16": 4}


def version(op: Builtin, operands: Sequence[TensorType]) -> int:
    return max(_needs(op, operands))


def _needs(op: Builtin, operands: Sequence[TensorType]) -> Iterator[int]:
    kind, x = op.kind, operands[KERNELS[op.kind].data]
    yield _BY_TYPE.get((kind, x.dtype.name), 1)
    if x.rank > 4:
        yield _BEYOND_FOUR_AXES.get(kind, 1)
    if kind in _BROADCASTING_BEYOND_FOUR_AXES and op.results[0].rank > 4 and x.shape != operands[1].shape:
        yield _BROADCASTING_BEYOND_FOUR_AXES[kind]
    match kind:
        case "BROADCAST_TO":  # its first version was withdrawn
            yield 2
        case "DEQUANTIZE" if any(params and not params.is_per_tensor for params in op.quantization):
            yield 5
        case "MUL" if op.quantization:
            left, right, result = (params.scale for params in op.quantization if params)
            yield 3 if left * right >= result else 2
        case "CAST":
            yield from (_CAST_TYPES.get(type.dtype.name, 1) for type in (x, *op.results))
        case "CONV_2D" if x.shape[3] != operands[1].shape[3]:
            yield 6
        case "DEPTHWISE_CONV_2D" if (op.option("dilationHFactor"), op.option("dilationWFactor")) != (1, 1):
            yield 2
        case "FULLY_CONNECTED" if op.option("keepNumDims"):
            yield 5
        case "TRANSPOSE" if x.rank > 5:
            yield 6
        case "TRANSPOSE_CONV":  # it always has a bias
            yield 4 if op.option(ACTIVATION) else 3
        case "RESIZE_BILINEAR" if op.option("halfPixelCenters"):
            yield 3
        case "RESIZE_NEAREST_NEIGHBOR" if op.option("halfPixelCenters") or op.option("alignCorners"):
            yield 3
