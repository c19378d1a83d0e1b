"""The outputs of each family of detectors, read as boxes. The families have Frigate's names."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from netfold.data.labels.readings import ClassZero
from netfold.detection.boxes import Candidates, Detection, Size, corners_of
from netfold.detection.tables import (
    Misfit,
    Outputs,
    are_classes,
    are_scores,
    as_fractions,
    best_class,
    chosen_class,
    need,
    table_of,
)
from netfold.detection.yolo import yolo, yolonas, yolox
from netfold.errors import ModelError, OptionError
from netfold.ir import Array, dtypes, format_shape

_CLASS_SLACK = 0.25  # an output of its own that holds classes may be quantized


def _named(outputs: Outputs, *words: str) -> list[str]:
    return [name for name in outputs if any(word in name.lower() for word in words)]


def _listed(outputs: Outputs) -> tuple[Array, Array, Array]:
    """The classes, scores and boxes, from three outputs in any order."""
    shaped = [name for name, array in outputs.items() if array.ndim == 3 and array.shape[::2] == (1, 4)]
    need(len(outputs) == 3 and len(shaped) == 1)
    boxes = outputs[shaped[0]][0]
    pair = {name: array.ravel() for name, array in outputs.items() if name not in shaped}
    need(all(len(array) == len(boxes) for array in pair.values()))
    clues = (
        [name for name, array in pair.items() if not dtypes.is_float(array.dtype)],
        _named(pair, "class", "label"),
        [name for name in pair if name not in _named(pair, "score", "conf")],
        [name for name, array in pair.items() if (array > 1.5).any() and are_classes(array, _CLASS_SLACK)],
        [name for name, array in pair.items() if (array == np.rint(array)).all()],
        # TensorFlow 2 writes scores, boxes, count, classes. Where the boxes come first, the classes are next.
        [list(pair)[list(outputs).index(shaped[0]) == 1]],
    )
    classes = pair.pop(next(names[0] for names in clues if len(names) == 1))
    (scores,) = pair.values()
    return classes, scores, boxes


def _ssd(outputs: Outputs, size: Size) -> Candidates:
    if len(outputs) == 1:
        rows = table_of(*outputs.values())
        need(rows.shape[1] == 7)
        rows = rows[np.logical_and.accumulate(rows[:, 0] >= 0)]
        found = chosen_class(rows[:, 1], rows[:, 2], rows[:, 3:], size)
        return replace(found, is_final=True, class_zero=ClassZero.BACKGROUND)
    counts = sorted((name for name in outputs if outputs[name].size == 1), key=lambda name: outputs[name].ndim)
    need(len(outputs) == 4 and counts)
    classes, scores, boxes = _listed({name: array for name, array in outputs.items() if name != counts[0]})
    valid = np.arange(len(scores)) < np.rint(outputs[counts[0]].item())
    found = chosen_class(classes[valid], scores[valid], boxes[valid][:, [1, 0, 3, 2]], size, _CLASS_SLACK)
    return replace(found, is_final=True, class_zero=ClassZero.UNKNOWN)


def _dfine(outputs: Outputs, size: Size) -> Candidates:
    return replace(chosen_class(*_listed(outputs), size, _CLASS_SLACK), class_zero=ClassZero.UNKNOWN)


def _rfdetr(outputs: Outputs, size: Size) -> Candidates:
    need(len(outputs) == 2)
    tables = {name: table_of(array) for name, array in outputs.items()}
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
    need(boxes.shape == (len(logits), 4) and logits.shape[1] > 1)
    has_softmax = are_scores(logits) and np.allclose(logits.sum(1), 1, atol=0.05)
    weights = logits if has_softmax else np.exp(logits - logits.max(1, keepdims=True))
    boxes = as_fractions(boxes, boxes[:, :2], size)
    return best_class(weights[:, 1:] / weights.sum(1, keepdims=True), corners_of(boxes))


@dataclass(frozen=True)
class Family:
    """`white` and `bgr` say how its models usually take an image."""

    name: str
    read: Callable[[Outputs, Size], Candidates]
    gives: str
    white: float = 1
    bgr: bool = False

    def decode(self, outputs: Outputs, size: Size) -> list[Detection]:
        return self.candidates(outputs, size).best()

    def candidates(self, outputs: Outputs, size: Size) -> Candidates:
        """The outputs hold real numbers, so quantized ones must have been scaled."""
        wide = {
            name: array.astype(np.float32, copy=False) if dtypes.is_float(array.dtype) else array
            for name, array in outputs.items()
        }
        try:
            with np.errstate(all="ignore"):
                return self.read(wide, size)
        except Misfit as misfit:
            given = ", ".join(f"{name!r} {format_shape(array.shape)}" for name, array in outputs.items())
            reason = f" ({misfit})" if str(misfit) else ""
            raise ModelError(
                f"a model of the type {self.name} gives {self.gives}, but this one gives {given}{reason};"
                " choose the type that it was exported for"
            ) from None


FAMILIES = (
    Family("ssd", _ssd, "boxes, classes, scores and a count, or [1, 1, N, 7]"),
    Family(
        "yolo-generic",
        yolo,
        "[1, 4 + classes, N], [1, N, 5 + classes], [1, N, 6], or three of [1, 3 * (5 + classes), rows, columns]",
    ),
    Family("yolox", yolox, "[1, N, 5 + classes]", white=255),
    Family("yolonas", yolonas, "[N, 7]", white=255, bgr=True),
    Family("dfine", _dfine, "labels [1, N], boxes [1, N, 4] and scores [1, N]"),
    Family("rfdetr", _rfdetr, "boxes [1, N, 4] and logits [1, N, 1 + classes]"),
)


def family_named(name: str) -> Family:
    """Frigate's config says yolo-generic, and its requests yologeneric."""
    for family in FAMILIES:
        if family.name.replace("-", "") == name.lower().replace("-", ""):
            return family
    raise OptionError(f"there is no model type {name[:40]!r}, only {', '.join(family.name for family in FAMILIES)}")
