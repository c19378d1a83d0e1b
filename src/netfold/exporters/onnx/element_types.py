"""The element type in which an ONNX op computes, where the spec or ONNX Runtime lacks the graph's own."""

from __future__ import annotations

import functools

import numpy as np
import onnx

from netfold.ir import DType, dtypes

_WIDE = "int32 int64"
_ORDERED = "int8 uint8 int32 int64"

# Where ONNX Runtime's CPU kernels cover fewer integer and bool types than the spec.
_RUNTIME_TYPES = {
    **dict.fromkeys(("ReduceSum", "ReduceProd", "ReduceMean", "Pow", "CumSum", "CumProd", "Gemm"), _WIDE),
    **dict.fromkeys(("ReduceMax", "ReduceMin", "ArgMax", "ArgMin"), _ORDERED),
    **dict.fromkeys(("Max", "Min", "Clip"), _ORDERED + " uint32 uint64"),
    "Pad": _ORDERED + " uint32 uint64 bool",
    "MatMul": _WIDE + " uint32 uint64",
    "Where": "uint8 int32 int64",
    "TopK": _WIDE,
    "Unique": "int8 int64",
}
_MOVE_BFLOAT16 = ("Concat", "Gather", "GatherElements", "GatherND", "Reshape", "Slice", "Transpose")


def code_of(dtype: DType) -> int:
    return int(onnx.helper.np_dtype_to_tensor_dtype(dtype))


@functools.cache
def working_type(op_type: str, opset: int, dtype: DType) -> DType:
    """`dtype` if the op has it, and otherwise one that holds its values. uint64 becomes int64, which holds its bits.

    float64 never narrows, even for an op that ONNX Runtime has only in float32.
    """
    if dtype.name == "bfloat16":
        return dtype if op_type in _MOVE_BFLOAT16 else dtypes.FLOAT32
    if dtypes.is_float(dtype):
        return dtype
    schema = onnx.defs.get_schema(op_type, opset)
    formal = schema.inputs[op_type == "Where"]
    allowed = {name.removeprefix("tensor(").removesuffix(")") for name in formal.types}
    if op_type in _RUNTIME_TYPES:
        allowed &= set(_RUNTIME_TYPES[op_type].split())
    wider = (np.dtype(name) for name in (dtype.name, "int32", "int64") if name in allowed)
    return next((choice for choice in wider if np.can_cast(dtype, choice)), dtypes.INT64)
