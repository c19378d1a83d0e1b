"""Reductions, running sums and searches."""

from __future__ import annotations

import numpy as np

from netfold.importers import idioms
from netfold.importers.tflite.layer import Layer
from netfold.importers.tflite.table import FIRST, NONE, converts
from netfold.ir import Value, dtypes
from netfold.ops import ArgReduce, Cumulative, GraphBuilder, TopK
from netfold.ops.builder import positive_axis
from netfold.ops.reduce import ReduceKind
from netfold.ops.selection import non_zero_places

_KINDS: dict[str, ReduceKind] = {
    "SUM": "sum",
    "MEAN": "mean",
    "REDUCE_PROD": "prod",
    "REDUCE_MAX": "max",
    "REDUCE_MIN": "min",
    "REDUCE_ANY": "max",
    "REDUCE_ALL": "min",
}


@converts(*_KINDS)
def reduce(b: GraphBuilder, layer: Layer, x: Value, axes: Value) -> Value:
    return b.reduce(_KINDS[layer.name], x, layer.integers(axes, "axes"), bool(layer.option("keepDims")))


@converts("ARG_MAX", "ARG_MIN", moves=NONE)
def arg_reduce(b: GraphBuilder, layer: Layer, x: Value, axis: Value) -> Value:
    along = positive_axis(layer.integer(axis, "axis"), x.rank)
    return b.squeeze(b.emit(ArgReduce("max" if layer.name == "ARG_MAX" else "min", along), x), [along])


@converts("CUMSUM")
def running_sum(b: GraphBuilder, layer: Layer, x: Value, axis: Value) -> Value:
    along = positive_axis(layer.integer(axis, "axis"), x.rank)
    return b.emit(Cumulative("sum", along, bool(layer.option("exclusive")), bool(layer.option("reverse"))), x)


@converts("TOPK_V2")
def top_k(b: GraphBuilder, layer: Layer, x: Value, count: Value) -> tuple[Value, ...]:
    return b.emit_all(TopK(x.rank - 1, layer.size(count, "k")), x)


@converts("WHERE")
def where(b: GraphBuilder, layer: Layer, condition: Value) -> Value:
    return b.transpose(non_zero_places(b, condition), (1, 0))


@converts("UNIQUE", moves=FIRST)
def unique(b: GraphBuilder, layer: Layer, x: Value) -> tuple[Value, ...]:
    return idioms.unique(b, x)[:2]


@converts("BUCKETIZE")
def bucketize(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    """How many boundaries are not above each element."""
    dtype = dtypes.FLOAT64 if x.dtype == dtypes.FLOAT64 else dtypes.FLOAT32
    boundaries = b.constant(np.array(layer.option("boundaries", ()), dtype))
    passed = b.pointwise("not", b.less(b.unsqueeze(b.cast(x, dtype), [-1]), boundaries))
    return b.reduce("sum", b.cast(passed, dtypes.INT32), [-1], keep_axes=False)
