"""Elementwise arithmetic."""

from __future__ import annotations

from netfold.importers.tensorflow.layer import Layer
from netfold.importers.tensorflow.table import converts
from netfold.ir import Value
from netfold.ops import GraphBuilder


@converts("Add", "AddV2")
def add(b: GraphBuilder, layer: Layer, x: Value, y: Value) -> Value:
    return b.add(x, y)
