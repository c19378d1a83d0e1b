"""Ops that make a tensor from attributes or from sizes."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from netfold.errors import ModelError, UnsupportedError
from netfold.importers.onnx.layer import Layer, UnknownStructureError
from netfold.importers.onnx.table import converts
from netfold.importers.onnx.tensors import element_type
from netfold.ir import Expr, Value, dims, dtypes, require
from netfold.ops import GraphBuilder
from netfold.ops.builder import positive_axis
from netfold.ops.lookups import counting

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


@converts("ConstantOfShape", measured=["input"])
def constant_of_shape(b: GraphBuilder, layer: Layer) -> Value:
    value = layer.attribute("value", np.zeros((), np.float32))
    require(value.size == 1, "its value must be one element")
    return b.broadcast(b.constant(value.reshape(())), layer.measured("input"))


@converts("Shape")
def shape(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    return b.sizes(x.shape[layer.attribute("start") : layer.attribute("end")])


@converts("Size")
def size(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    return b.sizes(x.type.size)


@converts("Range", measured=["start", "limit", "delta"])
def range_(b: GraphBuilder, layer: Layer) -> Value:
    names, dtype = ("start", "limit", "delta"), layer.dtype("start")
    try:
        numbers = [number for name in names for number in layer.numbers(name)]
    except UnknownStructureError:
        return _late_range(b, layer, names)
    require(len(numbers) == 3 and numbers[2] != 0, "it needs three scalars, and a delta other than 0")
    whole = [isinstance(number, int | Expr) or number.is_integer() for number in numbers]
    if isinstance(numbers[2], Expr) or (not all(whole) and any(isinstance(number, Expr) for number in numbers)):
        return _late_range(b, layer, names)
    if all(whole):
        (start,), (limit,), (delta,) = layer.sizes("start"), layer.sizes("limit"), layer.integers("delta")
        count = dims.maximum(dims.ceil_divide(limit - start if delta > 0 else start - limit, abs(delta)), 0)
        steps = b.iota(count) if delta == 1 else b.mul(b.iota(count), delta)
        return b.cast(steps if start == 0 else b.add(steps, start), dtype)
    first, last, step = (layer.floats(name)[0] for name in names)
    numbered = b.cast(b.iota(max(math.ceil((last - first) / step), 0)), dtypes.FLOAT64)
    return b.cast(b.add(b.mul(numbered, step), first), dtype)


def _late_range(b: GraphBuilder, layer: Layer, names: Sequence[str]) -> Value:
    """The count is computed like any other number, and then read as a size."""
    given = [value for value in map(layer.value, names) if value]
    require(len(given) == 3, "it needs three scalars")
    wide = dtypes.FLOAT64 if dtypes.is_float(given[0].dtype) else dtypes.INT64
    start, limit, delta = (b.cast(b.reshape(value, ()), wide) for value in given)
    if wide == dtypes.FLOAT64:
        steps = b.pointwise("ceil", b.div(b.sub(limit, start), delta))
    else:
        steps = b.div(b.add(b.sub(limit, start), b.sub(delta, b.pointwise("sign", delta))), delta)
    count = b.cast(b.min(b.max(steps, 0), dims.LARGEST_SIZE + 1), dtypes.INT64)
    count = b.select(b.pointwise("equal", delta, 0), -1, count)  # which is no size, and so is refused
    sizes = layer.scope.measure(count, signed=False)
    if sizes is None:
        raise UnknownStructureError("its length is known only at run time", *given)
    return b.cast(b.add(b.mul(b.cast(b.iota(sizes[0]), wide), delta), start), given[0].dtype)


@converts("EyeLike")
def eye_like(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    require(x.rank == 2, f"{x.type} is no matrix")
    rows, columns = (counting(b, length, axis, 2) for axis, length in enumerate(x.shape))
    code = layer.attribute("dtype")
    dtype = x.dtype if code is None else element_type(code, "its result")
    return b.cast(b.pointwise("equal", b.add(rows, layer.attribute("k")), columns), dtype)


@converts("OneHot", measured=["depth"])
def one_hot(b: GraphBuilder, layer: Layer, indices: Value, values: Value) -> Value:
    """An index out of range turns nothing on. Before opset 11 no index counts from the end."""
    depths = layer.measured("depth") if dtypes.is_integer(layer.dtype("depth")) else layer.numbers("depth")
    require(len(depths) == 1, f"it needs one depth, not {list(depths)}")
    depth = depths[0] if isinstance(depths[0], Expr) else int(depths[0])
    axis, rank = positive_axis(layer.attribute("axis"), indices.rank + 1), indices.rank + 1
    places = b.unsqueeze(b.cast(indices, dtypes.INT64), [axis])
    if layer.version >= 11:
        places = b.select(b.less(places, 0), b.add(places, depth), places)
    off, on = (b.slice_axis(b.reshape(values, (2,)), 0, place, 1) for place in range(2))
    return b.select(b.pointwise("equal", places, counting(b, depth, axis, rank)), on, off)
