"""Label files, and the top classes of a classifier's output."""

from __future__ import annotations

import ast
import contextlib
import itertools
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from netfold.errors import InputError
from netfold.ir import Array, dtypes, format_shape

_INDEXED = re.compile(r"""["']?(?P<index>\d+)["']?(?:(?:\.0)?\s*[:,;|=\t]\s*|\.?\s+)(?P<name>.+)""")
_INDEXED_LAST = re.compile(r"""(?P<name>.+?)\s*[:,;|=\t]\s*["']?(?P<index>\d+)["']?""")  # "class 1" is a name
_QUOTED = re.compile(r"""(["'])(.*)\1,?""")


@dataclass(frozen=True)
class Labels:
    """`numbered_from` is where the file's own index column starts."""

    path: Path
    names: list[str]
    numbered_from: int = 0

    def for_classes(self, count: int) -> list[str] | None:
        """Numbers from 1 either count lines or leave out class 0. The model's own count tells which."""
        if count == len(self.names):
            return self.names
        return ["(class 0)", *self.names] if self.numbered_from == 1 and count == len(self.names) + 1 else None


@dataclass(frozen=True)
class Guess:
    index: int
    label: str
    score: float
    probability: float


def read_labels(path: Path) -> Labels:
    """A name on each line, perhaps beside an index; or JSON: a list, a mapping, or a config with `id2label`."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise InputError(f"the label file {path} is not UTF-8 text; save it as UTF-8")
    lines = [line.strip() for line in _literal_lines(text) or text.split("\n") if line.strip(" \t,;")]
    if not lines:
        raise InputError(f"the label file {path} is empty")
    for form in (_INDEXED, _INDEXED_LAST):
        matches = [form.fullmatch(line.strip(" \t,;")) for line in lines]
        body = list(itertools.dropwhile(lambda match: match is None, matches))  # an indexed file may have headings
        indexed = {int(match["index"]): _unquoted(match["name"]) for match in body if match}
        first = min(indexed, default=0)
        if first <= 1 and 2 * len(body) > len(lines) and sorted(indexed) == list(range(first, first + len(body))):
            return Labels(path, [indexed[index] for index in sorted(indexed)], first)
    return Labels(path, [_unquoted(line) for line in lines])


def top_classes(outputs: Mapping[str, Array], labels: Labels, count: int) -> tuple[str, list[list[Guess]]]:
    """The first output with a score for each label, and the best guesses for each of its samples."""
    for name, array in outputs.items():
        shape = array.shape[:1] + tuple(size for size in array.shape[1:] if size != 1)
        names = labels.for_classes(shape[-1]) if len(shape) in (1, 2) else None
        if names is not None:
            return name, [_guesses(row, names, count) for row in array.reshape(-1, len(names))]
    shapes = ", ".join(f"{name!r} is {format_shape(array.shape)}" for name, array in outputs.items())
    found = f"{labels.path} has {len(labels.names)} labels, from {labels.names[0]!r} to {labels.names[-1]!r}"
    raise InputError(f"{found}, but no output has that many classes: {shapes}")


def probabilities(scores: Array) -> Array:
    """The scores themselves where they are probabilities already, and otherwise their softmax."""
    wide = scores.astype(np.float64)
    if dtypes.is_float(scores.dtype) and wide.min() >= 0 and abs(wide.sum() - 1) < 1e-2:
        return wide
    with np.errstate(invalid="ignore"):
        weights = np.exp(wide - wide.max())
        return np.asarray(weights / weights.sum())


def _guesses(scores: Array, names: list[str], count: int) -> list[Guess]:
    shares = probabilities(scores)
    best = np.argsort(-scores.astype(np.float64), kind="stable")[:count].tolist()
    return [Guess(index, names[index], float(scores[index]), float(shares[index])) for index in best]


def _literal_lines(text: str) -> list[str]:
    """Indexed lines, if `text` is a list or a dictionary in JSON or in Python."""
    content = None
    for parse in (json.loads, ast.literal_eval):
        with contextlib.suppress(ValueError, SyntaxError, TypeError):
            content = parse(text) if content is None and text.lstrip().startswith(("[", "{")) else content
    if isinstance(content, dict):
        return [f"{index}: {name}" for index, name in content.get("id2label", content).items()]
    return [f"{index}: {name}" for index, name in enumerate(content)] if isinstance(content, list) else []


def _unquoted(text: str) -> str:
    match = _QUOTED.fullmatch(text)
    return match[2].replace('""', '"') if match else text
