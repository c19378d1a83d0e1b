"""Reductions, running totals and rankings."""

from __future__ import annotations

from netfold.importers.tensorflow.layer import Layer
from netfold.importers.tensorflow.table import converts
from netfold.ir import Value, dtypes
from netfold.ops import (
    ArgReduce,
    Cumulative,
    GraphBuilder,
    TopK,
)
from netfold.ops.builder import positive_axis
from netfold.ops.operands import precise
from netfold.ops.reduce import ReduceKind
from netfold.ops.statistics import norm

_KINDS: dict[str, ReduceKind] = {
    "Sum": "sum",
    "Mean": "mean",
    "Prod": "prod",
    "Max": "max",
    "Min": "min",
    "Any": "max",
    "All": "min",
}


@converts(*_KINDS, structure={"axis": 1})
def reduction(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    """A mean of integers sums them in 64 bits."""
    widens = layer.op_type == "Mean" and dtypes.is_integer(x.dtype) and x.dtype.itemsize < 8
    wide = b.cast(x, dtypes.INT64) if widens else x
    return b.cast(b.reduce(_KINDS[layer.op_type], wide, layer.integers("axis"), layer.flag("keep_dims")), x.dtype)


@converts("EuclideanNorm", structure={"axis": 1}, limits="floats")
def euclidean_norm(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    axes = layer.integers("axis")
    lengths = b.cast(norm(b, precise(b, x), axes, 2), x.dtype)
    return lengths if layer.flag("keep_dims") else b.squeeze(lengths, axes)


@converts("L2Loss")
def l2_loss(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    return b.reduce("sum", b.mul(b.mul(x, x), 0.5), range(x.rank), keep_axes=False)


@converts("ArgMax", "ArgMin", structure={"dimension": 1}, limits="a NaN counts as the extreme")
def arg_reduction(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    axis = positive_axis(layer.integer("dimension"), x.rank)
    places = b.emit(ArgReduce("max" if layer.op_type == "ArgMax" else "min", axis), x)
    return b.cast(b.squeeze(places, [axis]), layer.dtype("output_type", dtypes.INT64))


@converts("Cumsum", "Cumprod", structure={"axis": 1})
def cumulative(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    axis, exclusive, reverse = (
        positive_axis(layer.integer("axis"), x.rank),
        layer.flag("exclusive"),
        layer.flag("reverse"),
    )
    return b.emit(Cumulative("sum" if layer.op_type == "Cumsum" else "prod", axis, exclusive, reverse), x)


@converts("TopK", outputs=("values", "indices"))
@converts("TopKV2", structure={"k": 1}, outputs=("values", "indices"))
def top_k(b: GraphBuilder, layer: Layer, x: Value) -> tuple[Value, Value]:
    (count,) = layer.measured("k")
    values, places = b.emit_all(TopK(positive_axis(-1, x.rank), count), x)
    return values, b.cast(places, layer.dtype("index_type", dtypes.INT32))


@converts("LowerBound", "UpperBound")
def search_sorted(b: GraphBuilder, layer: Layer, rows: Value, wanted: Value) -> Value:
    function = "less" if layer.op_type == "LowerBound" else "less_equal"
    before = b.pointwise(function, b.unsqueeze(rows, [-2]), b.unsqueeze(wanted, [-1]))
    return b.reduce("sum", b.cast(before, layer.dtype("out_type", dtypes.INT32)), [-1], keep_axes=False)
