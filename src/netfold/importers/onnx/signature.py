"""The types of a model's inputs, from the file and from the caller's `shapes`."""

from __future__ import annotations

from collections.abc import Sequence

import onnx

from netfold.errors import ModelError, UnsupportedError
from netfold.importers.onnx.tensors import element_type
from netfold.importers.signature import Declared, Shapes, input_shapes
from netfold.ir import TensorType

_PLACEHOLDERS = ("", "?", "None", "-1")  # what exporters write for every dynamic size, equal or not


def declared_shapes(inputs: Sequence[onnx.ValueInfoProto]) -> Declared:
    declared = {info.name: _declared_shape(info) for info in inputs}
    if len(declared) < len(inputs):
        raise ModelError("two of its inputs have the same name")
    return declared


def input_types(inputs: Sequence[onnx.ValueInfoProto], shapes: Shapes) -> dict[str, TensorType]:
    types = {}
    for info, shape in zip(inputs, input_shapes(declared_shapes(inputs), shapes).values()):
        dtype = element_type(info.type.tensor_type.elem_type, f"the input {info.name!r}")
        types[info.name] = TensorType.unranked(dtype) if shape is None else TensorType(dtype, shape)
    return types


def _declared_shape(info: onnx.ValueInfoProto) -> tuple[int | str | None, ...] | None:
    kind = info.type.WhichOneof("value")
    if kind is None:
        raise ModelError(f"the input {info.name!r} has no type")
    if kind != "tensor_type":
        raise UnsupportedError(f"the input {info.name!r} is a {kind.removesuffix('_type')}, not a tensor")
    if not info.type.tensor_type.HasField("shape"):
        return None
    return tuple(map(_declared_size, info.type.tensor_type.shape.dim))


def _declared_size(size: onnx.TensorShapeProto.Dimension) -> int | str | None:
    if size.HasField("dim_value"):
        return size.dim_value if size.dim_value >= 0 else None
    return None if size.dim_param in _PLACEHOLDERS else size.dim_param
