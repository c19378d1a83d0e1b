"""Ops that find the largest or the smallest elements along an axis."""

from __future__ import annotations

from netfold.importers.onnx.layer import Layer
from netfold.importers.onnx.table import converts
from netfold.ir import Value, dims, require
from netfold.ops import ArgReduce, GraphBuilder, TopK
from netfold.ops.builder import positive_axis
from netfold.ops.lookups import counting


@converts("ArgMax", "ArgMin")
def arg_reduce(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    axis, last = positive_axis(layer.attribute("axis"), x.rank), bool(layer.attribute("select_last_index"))
    places = b.emit(ArgReduce("max" if layer.op_type == "ArgMax" else "min", axis, last), x)
    return places if layer.attribute("keepdims") else b.squeeze(places, [axis])


@converts("Hardmax")
def hardmax(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    """Before opset 13 it covers every later axis too."""
    axis = positive_axis(layer.attribute("axis"), x.rank)
    if x.type.size == 0:
        return x
    rows = b.reshape(x, (*x.shape[:axis], dims.product(x.shape[axis:]))) if layer.version < 13 else x
    places = counting(b, rows.shape[axis], axis, rows.rank)
    chosen = b.pointwise("equal", places, b.emit(ArgReduce("max", axis), rows))
    return b.reshape(b.cast(chosen, x.dtype), x.shape)


@converts("TopK", measured=["K"])
def top_k(b: GraphBuilder, layer: Layer, x: Value) -> tuple[Value, ...]:
    """The results are sorted even where the layer leaves their order open."""
    counts = layer.sizes("k") if layer.version == 1 else layer.measured("K")
    require(len(counts) == 1, f"it needs one count, not {list(counts)}")
    op = TopK(positive_axis(layer.attribute("axis"), x.rank), counts[0], bool(layer.attribute("largest", 1)))
    if op.count == 0:
        return tuple(b.full(type.shape, 0, type.dtype) for type in op.infer(x.type))
    return b.emit_all(op, x)
