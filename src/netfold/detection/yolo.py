"""The heads of the YOLO families. Several have the same shape, so the frame's size and the values tell them apart."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from netfold.detection.boxes import LEAST_SCORE, Candidates, Size, corners_of
from netfold.detection.tables import (
    Outputs,
    are_scores,
    as_fractions,
    best_class,
    cells_of,
    chosen_class,
    grid_of,
    need,
    need_scores,
    table_of,
)
from netfold.ir import Array

# YOLOv7's, by stride: the width and height in pixels of each of a cell's three boxes.
_ANCHORS = {
    8: ((12, 16), (19, 36), (40, 28)),
    16: ((36, 75), (76, 55), (72, 146)),
    32: ((142, 110), (192, 243), (459, 401)),
}
_STRIDES = ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32))
_END_TO_END_ROWS = 300  # Ultralytics' default
_COCO_WITH_OBJECTNESS = 5 + 80
_FARTHEST_OFFSET = 16  # in cells, of a YOLOX box's centre from its own cell


def yolo(outputs: Outputs, size: Size) -> Candidates:
    if len(outputs) == 3:
        return _with_anchors(outputs, size)
    need(len(outputs) == 1)
    table = table_of(*outputs.values())
    cells = {_cell_count(size, strides) for strides in _STRIDES}
    anchored = {3 * count for count in cells} - cells
    in_rows = _lies_in_rows(table, _cell_count(size, _STRIDES[0]))
    rows = table if in_rows else table.T
    need(rows.shape[1] > 4)
    if _is_end_to_end(rows, in_rows, len(rows) in cells | anchored):
        return replace(chosen_class(rows[:, 5], rows[:, 4], rows[:, :4], size), is_final=True)
    # Exports for TFLite give fractions. Candidates lie all over the frame, so in pixels some centre is far from 0.
    boxes = as_fractions(rows[:, :4], rows[:, :2], size)
    need_scores(rows[:, 4:])
    need(not (boxes[:, 2:] < -0.1).any(), "some boxes have negative sizes, like those of yolox")
    if rows.shape[1] > 5 and (len(rows) in anchored or (in_rows and _shows_objectness(rows, len(rows) in cells))):
        return best_class(rows[:, 5:], corners_of(boxes), rows[:, 4])
    return best_class(rows[:, 4:], corners_of(boxes))


def _cell_count(size: Size, strides: tuple[int, ...]) -> int:
    return sum(math.prod(grid_of(size, stride)) for stride in strides)


def _lies_in_rows(table: Array, cells: int) -> bool:
    """Whether each row is a candidate. They are the longer axis, unless a small frame or a short list has few."""
    height, width = table.shape
    if width == 6 and (height < 5 or (height <= 6 and _has_classes(table) and are_scores(table[:, 4]))):
        return True
    if height == width:
        return are_scores(table[:, 4:]) and not are_scores(table[4:])
    counts, longer = (cells, 3 * cells), table if height > width else table.T
    is_shorter = min(table.shape) in counts and len(longer) not in counts and are_scores(longer[4:])
    return bool(height > width) != is_shorter


def _has_classes(rows: Array) -> bool:
    """Whether the sixth column holds whole numbers. A tiny score is not the class 0."""
    classes = rows[:, 5]
    return not (np.abs(classes - np.rint(classes)) > 1e-3 * np.abs(classes)).any()


def _is_end_to_end(rows: Array, in_rows: bool, is_grid: bool) -> bool:
    """x1, y1, x2, y2, score, class: as wide as a plain head of two classes, whose scores may be just 0 and 1."""
    if rows.shape[1] != 6 or not _has_classes(rows):
        return False
    if (rows[:, 5] > 1.5).any():
        return True
    is_usual = len(rows) == _END_TO_END_ROWS
    found = rows[rows[:, 4] >= LEAST_SCORE]
    if not in_rows or (is_grid and not is_usual) or (found[:, 2:4] < found[:, :2]).any():
        return False
    is_sorted = not (np.diff(rows[:, 4]) > 0).any()
    need(
        is_usual or is_sorted,
        "its rows may be corners, a score and a class, or a centre, a size and two scores; export it as [1, 6, N]"
        " without NMS, or with its rows by falling score",
    )
    return True


def _shows_objectness(rows: Array, is_grid: bool) -> bool:
    """Refuses a head whose values leave a doubt.

    With objectness, the fifth column and a class score together for every object, and the class scores stay high where
    there is none. A plain head seldom does the first, and only a short list such as RT-DETR's does the second.
    """
    if (rows[:, 4] == 1).all():  # YOLOv6's
        return True
    sample, found = rows[:: max(1, len(rows) // 256)], rows[rows[:, 4] >= LEAST_SCORE]
    stay_high = np.median(sample[:, 5:].max(1)) > max(0.05, 10 * np.median(sample[:, 4]))
    together = len(found) > 0 and (found[:, 5:] > 0.5).any(1).all()
    if stay_high and (is_grid or together):
        return True
    need(
        not together and (is_grid or rows.shape[1] != _COCO_WITH_OBJECTNESS),
        "its fifth column may be an objectness or class 0's score; export it as [1, 4 + classes, N]",
    )
    return False


def _with_anchors(outputs: Outputs, size: Size) -> Candidates:
    heads = sorted(outputs.values(), key=lambda head: -head.size)
    boxes, scores = [], []
    for head, (stride, anchors) in zip(heads, _ANCHORS.items()):
        grid = grid_of(size, stride)
        need(head.ndim == 4 and len(head) == 1)
        head = head[0] if head.shape[2:] == grid else head[0].transpose(2, 0, 1)
        need(head.shape[1:] == grid, f"stride {stride} needs a grid of {grid[0]}x{grid[1]}")
        need(len(head) % 3 == 0 and len(head) > 15)
        need(are_scores(head), "its values have not been through a sigmoid")
        for anchor, fields in zip(anchors, head.reshape(3, len(head) // 3, -1)):
            centres = (2 * fields[:2].T - 0.5 + cells_of(*grid)) * stride
            boxes.append(np.hstack([centres, (2 * fields[2:4].T) ** 2 * anchor]))
            scores.append(fields[4:].T)
    need(len({part.shape[1] for part in scores}) == 1)
    joined = np.vstack(scores)
    return best_class(joined[:, 1:], corners_of(size.fractions(np.vstack(boxes))), joined[:, 0])


def yolox(outputs: Outputs, size: Size) -> Candidates:
    need(len(outputs) == 1)
    rows = table_of(*outputs.values())
    grids = [cells_of(*grid_of(size, stride)) for stride in _ANCHORS]
    strides = np.repeat(list(_ANCHORS), [len(grid) for grid in grids])[:, None]
    need(len(rows) == len(strides) and rows.shape[1] > 5, f"this frame has N = {len(strides)} cells")
    # With `decode_in_inference`, the model gives pixels in place of offsets and logarithms.
    is_decoded = (rows[:, :2] > _FARTHEST_OFFSET).any() and not (rows[:, 2:4] < 0).any()
    boxes = rows[:, :4] if is_decoded else np.hstack([rows[:, :2] + np.vstack(grids), np.exp(rows[:, 2:4])]) * strides
    return best_class(rows[:, 5:], corners_of(size.fractions(boxes)), rows[:, 4])


def yolonas(outputs: Outputs, size: Size) -> Candidates:
    need(len(outputs) == 1)
    rows = table_of(*outputs.values())
    need(rows.shape[1] == 7)
    rows = rows[np.logical_and.accumulate(rows[:, 6] >= 0)]
    return replace(chosen_class(rows[:, 6], rows[:, 5], rows[:, 1:5], size), is_final=True)
