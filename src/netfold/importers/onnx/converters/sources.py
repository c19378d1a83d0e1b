"""Ops that make a tensor from attributes or from sizes."""

from __future__ import annotations

import math

import numpy as np

from netfold.errors import ModelError, UnsupportedError
from netfold.importers.onnx.layer import Layer
from netfold.importers.onnx.table import converts
from netfold.ir import Expr, Value, dims, dtypes, require
from netfold.ops import GraphBuilder

_CONSTANT_FORMS = {
    "value": None,
    "sparse_value": None,
    "value_float": dtypes.FLOAT32,
    "value_floats": dtypes.FLOAT32,
    "value_int": dtypes.INT64,
    "value_ints": dtypes.INT64,
}


@converts("Constant", limits="no strings")
def constant(b: GraphBuilder, layer: Layer) -> Value:
    for name, dtype in _CONSTANT_FORMS.items():
        if (value := layer.attribute(name)) is not None:
            return b.constant(value, dtype)
    if layer.attribute("value_string", layer.attribute("value_strings")) is not None:
        raise UnsupportedError("it has the element type string, which netfold lacks")
    raise ModelError("it has no value")


@converts("ConstantOfShape", structure=["input"])
def constant_of_shape(b: GraphBuilder, layer: Layer) -> Value:
    value = layer.attribute("value", np.zeros((), np.float32))
    require(value.size == 1, "its value must be one element")
    return b.broadcast(b.constant(value.reshape(())), layer.sizes("input"))


@converts("Shape")
def shape(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    return b.sizes(x.shape[layer.attribute("start") : layer.attribute("end")])


@converts("Size")
def size(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    return b.sizes(x.type.size)


@converts("Range", structure=["start", "limit", "delta"])
def range_(b: GraphBuilder, layer: Layer) -> Value:
    names, dtype = ("start", "limit", "delta"), layer.dtype("start")
    numbers = [number for name in names for number in layer.numbers(name)]
    require(len(numbers) == 3 and numbers[2] != 0, "it needs three scalars, and a delta other than 0")
    if all(isinstance(number, int | Expr) or number.is_integer() for number in numbers):
        (start,), (limit,), (delta,) = layer.sizes("start"), layer.sizes("limit"), layer.integers("delta")
        count = dims.maximum(dims.ceil_divide(limit - start if delta > 0 else start - limit, abs(delta)), 0)
        steps = b.iota(count) if delta == 1 else b.mul(b.iota(count), delta)
        return b.cast(steps if start == 0 else b.add(steps, start), dtype)
    first, last, step = (layer.floats(name)[0] for name in names)
    counting = b.cast(b.iota(max(math.ceil((last - first) / step), 0)), dtypes.FLOAT64)
    return b.cast(b.add(b.mul(counting, step), first), dtype)
