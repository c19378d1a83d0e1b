"""Ops whose results have a size that depends on data."""

from __future__ import annotations

from netfold.importers.onnx.layer import Layer
from netfold.importers.onnx.table import converts
from netfold.ir import Value, dtypes, require
from netfold.ops import GraphBuilder, NonMaxSuppression, Unique
from netfold.ops.builder import positive_axis
from netfold.ops.constants import scalar_constant
from netfold.ops.selection import found_count, non_zero_places


def _along_axis(b: GraphBuilder, layer: Layer, x: Value) -> tuple[Value, int]:
    """Without an axis, a layer works on the flattened tensor."""
    axis = layer.attribute("axis")
    return (b.reshape(x, (x.type.size,)), 0) if axis is None else (x, positive_axis(axis, x.rank))


@converts("NonZero")
def non_zero(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    if x.rank == 1 and scalar_constant(x):  # how exporters spelt a range before there was an op for it
        return b.unsqueeze(b.iota(x.shape[0]), [0])
    return non_zero_places(b, x)


@converts("Compress")
def compress(b: GraphBuilder, layer: Layer, x: Value, condition: Value) -> Value:
    require(condition.rank == 1, f"its condition {condition.type} must be a vector")
    x, axis = _along_axis(b, layer, x)
    return b.gather(x, b.squeeze(non_zero(b, layer, condition), [0]), axis)


@converts("Unique")
def unique(b: GraphBuilder, layer: Layer, x: Value) -> tuple[Value, ...]:
    x, axis = _along_axis(b, layer, x)
    return b.emit_all(Unique(found_count(b, x.shape[axis]), axis, bool(layer.attribute("sorted"))), x)


@converts("NonMaxSuppression")
def non_max_suppression(
    b: GraphBuilder,
    layer: Layer,
    boxes: Value,
    scores: Value,
    most: Value | None = None,
    overlap: Value | None = None,
    least_score: Value | None = None,
) -> Value:
    require(boxes.rank == scores.rank == 3, f"its boxes {boxes.type} and scores {scores.type} must have three axes")
    boxes = b.assume(boxes, (scores.shape[0], scores.shape[2], 4))
    limits = (
        b.scalar(0, dtypes.INT64) if most is None else most,
        b.scalar(0, dtypes.FLOAT32) if overlap is None else overlap,
        least_score,
    )
    op = NonMaxSuppression(found_count(b, scores.type.size), bool(layer.attribute("center_point_box")))
    return b.emit(op, boxes, scores, *(b.reshape(limit, ()) for limit in limits if limit is not None))
