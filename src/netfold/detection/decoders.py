"""The outputs of each family of detectors, read as boxes. The families have Frigate's names."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from netfold.detection.boxes import Candidates, Detection, Size, corners_of
from netfold.errors import ModelError, OptionError
from netfold.ir import Array, dtypes, format_shape

Outputs: TypeAlias = Mapping[str, Array]

# YOLOv7's, by stride: the width and height in pixels of each of a cell's three boxes.
_ANCHORS = {
    8: ((12, 16), (19, 36), (40, 28)),
    16: ((36, 75), (76, 55), (72, 146)),
    32: ((142, 110), (192, 243), (459, 401)),
}
_LARGEST_FRACTION = 2  # a box may reach beyond the frame


class _Misfit(Exception):
    """The outputs are not those of the family. The text, if any, says more than their shapes do."""


def _need(condition: object, reason: str = "") -> None:
    if not condition:
        raise _Misfit(reason)


def _table(array: Array) -> Array:
    """A matrix, without the axes of size 1 before it."""
    _need(array.ndim >= 2 and all(size == 1 for size in array.shape[:-2]))
    return array.reshape(array.shape[-2:])


def _best_class(scores: Array, corners: Array, objectness: Array | float = 1.0) -> Candidates:
    return Candidates(scores.argmax(1), scores.max(1) * objectness, corners)


def _grid(size: Size, stride: int) -> tuple[int, int]:
    """A padded convolution of stride 2 rounds up."""
    return -(-size.height // stride), -(-size.width // stride)


def _cells(rows: int, columns: int) -> Array:
    """The x and y of each cell, row by row."""
    return np.indices((rows, columns))[::-1].reshape(2, -1).T


def _named(outputs: Outputs, *words: str) -> list[str]:
    return [name for name in outputs if any(word in name.lower() for word in words)]


def _listed(outputs: Outputs) -> Candidates:
    """From boxes, classes and scores in three outputs. The boxes are left as they are."""
    shaped = [name for name, array in outputs.items() if array.ndim == 3 and array.shape[::2] == (1, 4)]
    _need(len(outputs) == 3 and len(shaped) == 1)
    boxes = outputs[shaped[0]][0]
    pair = {name: array.ravel() for name, array in outputs.items() if name not in shaped}
    _need(all(len(array) == len(boxes) for array in pair.values()))
    clues = (
        [name for name, array in pair.items() if not dtypes.is_float(array.dtype)],
        _named(pair, "class", "label"),
        [name for name in pair if name not in _named(pair, "score", "conf")],
        [name for name, array in pair.items() if (array > 1.5).any()],
        [name for name, array in pair.items() if (array == np.rint(array)).all()],
        # TensorFlow 2 writes scores, boxes, count, classes. Where the boxes come first, the classes are next.
        [list(pair)[list(outputs).index(shaped[0]) == 1]],
    )
    classes = pair.pop(next(names[0] for names in clues if len(names) == 1))
    (scores,) = pair.values()
    return Candidates(classes, scores, boxes)


def _ssd(outputs: Outputs, size: Size) -> Candidates:
    if len(outputs) == 1:
        rows = _table(*outputs.values())
        _need(rows.shape[1] == 7)
        rows = rows[np.logical_and.accumulate(rows[:, 0] >= 0)]
        return Candidates(rows[:, 1], rows[:, 2], rows[:, 3:])
    counts = sorted((name for name in outputs if outputs[name].size == 1), key=lambda name: outputs[name].ndim)
    _need(len(outputs) == 4 and counts)
    found = _listed({name: array for name, array in outputs.items() if name != counts[0]})
    valid = np.arange(len(found.scores)) < np.rint(outputs[counts[0]].item())
    return Candidates(found.categories[valid], found.scores[valid], found.corners[valid][:, [1, 0, 3, 2]])


def _yolo(outputs: Outputs, size: Size) -> Candidates:
    if len(outputs) == 3:
        return _yolo_with_anchors(outputs, size)
    _need(len(outputs) == 1)
    rows = _table(*outputs.values())
    rows = rows.T if rows.shape[0] < rows.shape[1] else rows
    _need(rows.shape[1] > 4)
    # Exports for TFLite give fractions. Candidates lie all over the frame, so in pixels some centre is far from 0.
    in_pixels = (rows[:, :2] > _LARGEST_FRACTION).any()
    return _best_class(rows[:, 4:], corners_of(size.fractions(rows[:, :4]) if in_pixels else rows[:, :4]))


def _yolo_with_anchors(outputs: Outputs, size: Size) -> Candidates:
    heads = sorted(outputs.values(), key=lambda head: -head.size)
    boxes, scores = [], []
    for head, (stride, anchors) in zip(heads, _ANCHORS.items()):
        grid = _grid(size, stride)
        _need(head.ndim == 4 and len(head) == 1)
        head = head[0] if head.shape[2:] == grid else head[0].transpose(2, 0, 1)
        _need(head.shape[1:] == grid, f"stride {stride} needs a grid of {grid[0]}x{grid[1]}")
        _need(len(head) % 3 == 0 and len(head) > 15)
        _need(not (head.min() < -0.01 or head.max() > 1.01), "its values have not been through a sigmoid")
        for anchor, fields in zip(anchors, head.reshape(3, len(head) // 3, -1)):
            centres = (2 * fields[:2].T - 0.5 + _cells(*grid)) * stride
            boxes.append(np.hstack([centres, (2 * fields[2:4].T) ** 2 * anchor]))
            scores.append(fields[4:].T)
    _need(len({part.shape[1] for part in scores}) == 1)
    joined = np.vstack(scores)
    return _best_class(joined[:, 1:], corners_of(size.fractions(np.vstack(boxes))), joined[:, 0])


def _yolox(outputs: Outputs, size: Size) -> Candidates:
    _need(len(outputs) == 1)
    rows = _table(*outputs.values())
    grids = [_cells(*_grid(size, stride)) for stride in _ANCHORS]
    strides = np.repeat(list(_ANCHORS), [len(grid) for grid in grids])[:, None]
    _need(len(rows) == len(strides) and rows.shape[1] > 5, f"this frame has N = {len(strides)} cells")
    boxes = np.hstack([rows[:, :2] + np.vstack(grids), np.exp(rows[:, 2:4])]) * strides
    return _best_class(rows[:, 5:], corners_of(size.fractions(boxes)), rows[:, 4])


def _yolonas(outputs: Outputs, size: Size) -> Candidates:
    _need(len(outputs) == 1)
    rows = _table(*outputs.values())
    _need(rows.shape[1] == 7)
    rows = rows[np.logical_and.accumulate(rows[:, 6] >= 0)]
    return Candidates(rows[:, 6], rows[:, 5], size.fractions(rows[:, 1:5]))


def _dfine(outputs: Outputs, size: Size) -> Candidates:
    found = _listed(outputs)
    return Candidates(found.categories, found.scores, size.fractions(found.corners))


def _rfdetr(outputs: Outputs, size: Size) -> Candidates:
    _need(len(outputs) == 2)
    tables = {name: _table(array) for name, array in outputs.items()}
    # With three classes, the logits have four columns too.
    clues = (
        [name for name, table in tables.items() if table.shape[1] == 4],
        _named(tables, "box", "dets"),
        [name for name in tables if name not in _named(tables, "logit", "label", "score")],
        [name for name, table in tables.items() if ((table >= 0) & (table <= 1)).all()],
        list(tables)[:1],
    )
    boxes = tables.pop(next(names[0] for names in clues if len(names) == 1))
    (logits,) = tables.values()
    _need(boxes.shape == (len(logits), 4) and logits.shape[1] > 1)
    weights = np.exp(logits - logits.max(1, keepdims=True))
    return _best_class(weights[:, 1:] / weights.sum(1, keepdims=True), corners_of(boxes))


@dataclass(frozen=True)
class Family:
    """`white` and `bgr` say how its models usually take a picture. `suppress` is False where they do it themselves."""

    name: str
    read: Callable[[Outputs, Size], Candidates]
    gives: str
    suppress: bool = True
    white: float = 1
    bgr: bool = False

    def decode(self, outputs: Outputs, size: Size) -> list[Detection]:
        """The outputs hold real numbers, so quantised ones must have been scaled."""
        wide = {
            name: array.astype(np.float32, copy=False) if dtypes.is_float(array.dtype) else array
            for name, array in outputs.items()
        }
        try:
            with np.errstate(all="ignore"):
                return self.read(wide, size).best(self.suppress)
        except _Misfit as misfit:
            given = ", ".join(f"{name!r} {format_shape(array.shape)}" for name, array in outputs.items())
            reason = f" ({misfit})" if str(misfit) else ""
            raise ModelError(
                f"a model of the type {self.name} gives {self.gives}, but this one gives {given}{reason};"
                " choose the type that it was exported for"
            ) from None


FAMILIES = (
    Family("ssd", _ssd, "boxes, classes, scores and a count, or [1, 1, N, 7]", suppress=False),
    Family("yolo-generic", _yolo, "[1, 4 + classes, N], or three of [1, 3 * (5 + classes), rows, columns]"),
    Family("yolox", _yolox, "[1, N, 5 + classes]", white=255),
    Family("yolonas", _yolonas, "[N, 7]", suppress=False, white=255, bgr=True),
    Family("dfine", _dfine, "labels [1, N], boxes [1, N, 4] and scores [1, N]"),
    Family("rfdetr", _rfdetr, "boxes [1, N, 4] and logits [1, N, 1 + classes]"),
)


def family_named(name: str) -> Family:
    """Frigate's config says yolo-generic, and its requests yologeneric."""
    for family in FAMILIES:
        if family.name.replace("-", "") == name.lower().replace("-", ""):
            return family
    raise OptionError(f"there is no model type {name[:40]!r}, only {', '.join(family.name for family in FAMILIES)}")
