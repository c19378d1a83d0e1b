"""Ops whose results have a size that depends on data."""

from __future__ import annotations

from netfold.importers import idioms
from netfold.importers.onnx.layer import Layer
from netfold.importers.onnx.table import converts
from netfold.ir import Value, dtypes, require
from netfold.ops import GraphBuilder, Unique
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
    limits = overlap or b.scalar(0, dtypes.FLOAT32), *filter(None, [least_score])
    centred = bool(layer.attribute("center_point_box"))
    return idioms.survivors(b, boxes, scores, most or b.sizes(0), *limits, centred=centred)
