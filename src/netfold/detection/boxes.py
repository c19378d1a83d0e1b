"""Scored boxes, and the choice among those that overlap."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from netfold.data.labels.readings import ClassZero
from netfold.ir import Array

LEAST_SCORE = 0.4
MOST_OVERLAP = 0.4
MOST_DETECTIONS = 20


@dataclass(frozen=True)
class Size:
    """Of the frame that a model was fed, in pixels."""

    height: int
    width: int

    def fractions(self, boxes: Array) -> Array:
        """From pixels, for rows whose columns run x, y, x, y."""
        return boxes / np.array([self.width, self.height] * 2, np.float64)


@dataclass(frozen=True)
class Detection:
    """The edges are fractions of the frame, from 0 to 1."""

    category: int
    score: float
    top: float
    left: float
    bottom: float
    right: float


@dataclass(frozen=True)
class Candidates:
    """`corners` has rows of left, top, right and bottom, as fractions of the frame.

    `class_count` is known where the head scores every class. `is_final` says that the model has chosen among overlaps.
    """

    categories: Array
    scores: Array
    corners: Array
    class_count: int | None = None
    class_zero: ClassZero = ClassZero.OBJECT
    is_final: bool = False

    def best(self) -> list[Detection]:
        """By falling score. Unless final, a box gives way to a better one that it overlaps, of whatever class."""
        numbers = np.column_stack([self.categories, self.scores, self.corners]).astype(np.float64)
        rows = numbers[np.isfinite(numbers).all(1) & (numbers[:, 1] >= LEAST_SCORE) & (numbers[:, 0] >= 0)]
        rows[:, 1:] = rows[:, 1:].clip(0, 1)
        rows = rows[(rows[:, 4:] > rows[:, 2:4]).all(1)]
        rows = rows[np.argsort(-rows[:, 1], kind="stable")]
        found: list[Detection] = []
        while len(rows) and len(found) < MOST_DETECTIONS:
            first, rows = rows[0], rows[1:]
            category, score, left, top, right, bottom = first.tolist()
            found.append(Detection(round(category), score, top, left, bottom, right))
            if not self.is_final:
                rows = rows[_overlaps(first[2:], rows[:, 2:]) <= MOST_OVERLAP]
        return found


def corners_of(boxes: Array) -> Array:
    """From rows of centre x, centre y, width and height."""
    centres, halves = boxes[:, :2], boxes[:, 2:] / 2
    return np.hstack([centres - halves, centres + halves])


def _overlaps(box: Array, others: Array) -> Array:
    """Intersection over union, which stretching an axis does not change."""
    shared = (np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2])).clip(0).prod(1)
    return np.asarray(shared / ((box[2:] - box[:2]).prod() + (others[:, 2:] - others[:, :2]).prod(1) - shared))
