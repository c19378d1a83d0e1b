"""What the decoders share: checks of a head's shape and values, and the cells that its candidates come from."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypeAlias

import numpy as np

from netfold.detection.boxes import LEAST_SCORE, Candidates, Size
from netfold.ir import Array

Outputs: TypeAlias = Mapping[str, Array]

_LARGEST_FRACTION = 2  # a box may reach beyond the frame
_SCORE_SLACK = 0.01  # for the rounding of a quantized output


class Misfit(Exception):
    """The outputs are not those of the family. The text, if any, says more than their shapes do."""


def need(condition: object, reason: str = "") -> None:
    if not condition:
        raise Misfit(reason)


def are_scores(array: Array) -> bool:
    """NaN and the infinities drop their own candidates only."""
    return not (((array < -_SCORE_SLACK) | (array > 1 + _SCORE_SLACK)) & np.isfinite(array)).any()


def need_scores(array: Array) -> None:
    if not are_scores(array):
        finite = array[np.isfinite(array)]
        ends = f"{finite.min():.3g} to {finite.max():.3g}"
        raise Misfit(f"its scores run from {ends}, so they have not been through a sigmoid, or are no scores")


def are_classes(array: Array, slack: float = 0.01) -> bool:
    return not (np.abs(array - np.rint(array)) > slack).any()


def table_of(array: Array) -> Array:
    """A matrix, without the axes of size 1 before it."""
    need(array.ndim >= 2 and all(size == 1 for size in array.shape[:-2]))
    return array.reshape(array.shape[-2:])


def best_class(scores: Array, corners: Array, objectness: Array | None = None) -> Candidates:
    """From a score for each class."""
    need_scores(scores)
    best = scores.max(1)
    if objectness is not None:
        need_scores(objectness)
        best = best * objectness
    return Candidates(scores.argmax(1), best, corners, class_count=scores.shape[1])


def chosen_class(categories: Array, scores: Array, corners: Array, size: Size, slack: float = 0.01) -> Candidates:
    """From one class and its score. The corners are pixels or fractions, and `slack` is the classes' rounding."""
    need_scores(scores[categories >= 0])
    kept = (scores >= LEAST_SCORE) & (categories >= 0)
    need(are_classes(categories[kept], slack), "its classes are not whole numbers")
    return Candidates(categories, scores, as_fractions(corners, corners[kept], size))


def as_fractions(boxes: Array, evidence: Array, size: Size) -> Array:
    """`evidence` has coordinates of which some would be far from 0 in pixels."""
    return size.fractions(boxes) if ((evidence > _LARGEST_FRACTION) & np.isfinite(evidence)).any() else boxes


def grid_of(size: Size, stride: int) -> tuple[int, int]:
    """A padded convolution of stride 2 rounds up."""
    return -(-size.height // stride), -(-size.width // stride)


def cells_of(rows: int, columns: int) -> Array:
    """The x and y of each cell, row by row."""
    return np.indices((rows, columns))[::-1].reshape(2, -1).T
