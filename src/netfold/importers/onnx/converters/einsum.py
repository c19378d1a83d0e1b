"""Einsum."""

from __future__ import annotations

from netfold.importers.onnx.layer import Layer
from netfold.importers.onnx.table import converts
from netfold.ir import Value
from netfold.ops import GraphBuilder
from netfold.ops.einsum import einsum


@converts("Einsum")
def summation(b: GraphBuilder, layer: Layer, *operands: Value) -> Value:
    return einsum(b, layer.attribute("equation"), operands)
