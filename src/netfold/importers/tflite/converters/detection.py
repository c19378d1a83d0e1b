"""Non-max suppression. Results have fixed sizes, and zeros after the last box."""

from __future__ import annotations

import struct
from dataclasses import MISSING, dataclass, fields

import numpy as np

from netfold.errors import ModelError, UnsupportedError
from netfold.importers import idioms
from netfold.importers.tflite.layer import Layer
from netfold.importers.tflite.table import converts
from netfold.ir import Dim, Guard, Value, dims, dtypes, require
from netfold.ops import GatherND, GraphBuilder, TopK
from netfold.ops.slicing import split_axis


def _just_below(b: GraphBuilder, limit: float) -> Value:
    """To exceed this is to reach `limit`."""
    return b.constant(np.nextafter(np.float32(limit), np.float32(-np.inf)))


def _suppressed(b: GraphBuilder, boxes: Value, scores: Value, most: Dim, overlap: Value, least: Value) -> Value:
    """Rows of class and box, from boxes [boxes, 4] and scores [classes, boxes]."""
    rows = idioms.survivors(b, b.unsqueeze(boxes, [0]), b.unsqueeze(scores, [0]), b.sizes(most), overlap, least)
    return b.slice_axis(rows, 1, 1, 2)


def _column(b: GraphBuilder, rows: Value, place: int) -> Value:
    return b.squeeze(b.slice_axis(rows, 1, place, 1), [1])


def _filled(b: GraphBuilder, x: Value, length: Dim) -> Value:
    zeros = b.full((length, *x.shape[1:]), 0, x.dtype)
    return b.slice_axis(b.concat([x, zeros], 0), 0, 0, length)


@converts("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5", limits="a constant overlap; no soft suppression")
def non_max_suppression(
    b: GraphBuilder,
    layer: Layer,
    boxes: Value,
    scores: Value,
    count: Value,
    overlap: Value,
    least: Value,
    sigma: Value | None = None,
) -> list[Value]:
    if sigma is not None and layer.number(sigma, "sigma") != 0:
        raise UnsupportedError("it lowers the scores of overlapping boxes; convert the model with soft_nms_sigma=0")
    require(scores.rank == 1, f"its scores {scores.type} must be a vector")
    (most,), limit = layer.sizes(count, "output size", 1), _just_below(b, layer.number(overlap, "overlap threshold"))
    taken = _column(b, _suppressed(b, boxes, b.unsqueeze(scores, [0]), most, limit, b.reshape(least, ())), 1)
    found = [taken] if sigma is None else [taken, b.gather(scores, taken, 0)]
    return [*(_filled(b, x, most) for x in found), b.sizes(taken.shape[0])]


@dataclass(frozen=True)
class _Settings:
    """By their names in the op's flexbuffer."""

    max_detections: int
    max_classes_per_detection: int
    num_classes: int
    nms_score_threshold: float
    nms_iou_threshold: float
    y_scale: float
    x_scale: float
    h_scale: float
    w_scale: float
    detections_per_class: int = 100
    use_regular_nms: bool = False


def _settings(layer: Layer) -> _Settings:
    from flatbuffers import flexbuffers

    kinds = {"int": int, "float": float, "bool": bool}
    try:
        stored = flexbuffers.Loads(layer.operator.custom_options)
        listed = (field for field in fields(_Settings) if field.name in stored or field.default is MISSING)
        return _Settings(**{field.name: kinds[str(field.type)](stored[field.name]) for field in listed})
    except (LookupError, TypeError, ValueError, OverflowError, RecursionError, struct.error) as error:
        raise ModelError(f"its options are malformed or incomplete ({error!r})") from None


def _decoded(b: GraphBuilder, settings: _Settings, codes: Value, anchors: Value) -> Value:
    """Corners, from offsets and log sizes that are relative to anchors of centre and extent. Keypoints may follow."""
    scales = b.constant([settings.y_scale, settings.x_scale, settings.h_scale, settings.w_scale], dtypes.FLOAT32)
    offsets, growth = split_axis(b, b.div(b.slice_axis(codes, 1, 0, 4), scales), 1, [2, 2])
    middles, extents = split_axis(b, anchors, 1, [2, 2])
    centres, halves = b.add(b.mul(offsets, extents), middles), b.mul(b.mul(b.pointwise("exp", growth), 0.5), extents)
    return b.concat([b.sub(centres, halves), b.add(centres, halves)], 1)


@converts("custom op TFLite_Detection_PostProcess", limits="a batch of 1")
def post_process(b: GraphBuilder, layer: Layer, codes: Value, scores: Value, anchors: Value) -> list[Value]:
    """The regular way suppresses in each class. The fast one ranks a box by its best class and reports a few."""
    settings = _settings(layer)
    most, classes, each = settings.max_detections, settings.num_classes, settings.max_classes_per_detection
    require(min(classes, each, most + 1) > 0, "its numbers of classes and detections must be positive")
    require((codes.rank, scores.rank, anchors.rank) == (3, 3, 2), "its boxes, scores and anchors need 3, 3 and 2 axes")
    background = scores.shape[2] - classes
    b.guard(Guard(background, "<=", 1, f"it needs scores for {classes} classes, after at most one for the background"))
    boxes = _decoded(b, settings, b.squeeze(codes, [0]), anchors)
    scores = b.slice_axis(b.squeeze(scores, [0]), 1, background, classes)
    limits = b.constant(settings.nms_iou_threshold, dtypes.FLOAT32), _just_below(b, settings.nms_score_threshold)
    if settings.use_regular_nms:
        by_class = b.transpose(scores, (1, 0))
        rows = _suppressed(b, boxes, by_class, settings.detections_per_class, *limits)
        best, places = b.emit_all(TopK(0, dims.minimum(rows.shape[0], most)), b.emit(GatherND(), by_class, rows))
        rows = b.gather(rows, places, 0)
        found = [b.gather(boxes, _column(b, rows, 1), 0), _column(b, rows, 0), best]
    else:
        reported = min(each, classes)
        best, kinds = b.emit_all(TopK(1, reported), scores)
        rows = _suppressed(b, boxes, b.transpose(b.slice_axis(best, 1, 0, 1), (1, 0)), most, *limits)
        repeated = b.broadcast(b.unsqueeze(boxes, [1]), (boxes.shape[0], reported, 4))
        found = []
        for x in (repeated, kinds, best):
            slots = b.pad(b.gather(x, _column(b, rows, 1), 0), [(0, 0), (0, each - reported), (0, 0)][: x.rank])
            found.append(b.reshape(slots, (rows.shape[0] * each, *x.shape[2:])))
    results = [b.unsqueeze(_filled(b, b.cast(x, dtypes.FLOAT32), most * each), [0]) for x in found]
    return [*results, b.full((1,), rows.shape[0], dtypes.FLOAT32)]
