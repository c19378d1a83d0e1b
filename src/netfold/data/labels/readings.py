"""The ways in which a list of names may belong to a model's classes."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum

from netfold.errors import InputError

INDEX = r"\d{1,9}"
_BACKGROUND = re.compile(r"\?\?\?|[\W_]*(background|bg|n/a|dummy|unlabell?ed)[\W_]*", re.IGNORECASE)


class ClassZero(Enum):
    """What a detector calls class 0."""

    OBJECT = "object"
    BACKGROUND = "background"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class Reading:
    """Names by class, for a model of `count` classes. `how` completes "read with ...".

    `suits` has the models for which it is plausible even where their outputs do not show a count.
    """

    how: str
    names: Mapping[int, str]
    count: int
    suits: tuple[ClassZero, ...] = tuple(ClassZero)


def index_in(text: object) -> int | None:
    """Spreadsheets may write 12 as 12.0 or 1.2E+01."""
    match = re.fullmatch(rf"{INDEX}(\.\d+)?(E\+0\d)?", str(text).strip(), re.IGNORECASE)
    return int(float(match[0])) if match and float(match[0]).is_integer() else None


def is_consecutive(numbers: Sequence[int]) -> bool:
    """From 0 or from 1, in any order."""
    first = min(numbers)
    return first <= 1 and sorted(numbers) == list(range(first, first + len(numbers)))


def listed(names: Sequence[str], how: str) -> Iterator[Reading]:
    """Names in the order of the classes. The first may be a background that the model leaves out."""
    if len(names) < 2 or not _BACKGROUND.fullmatch(names[0].strip()):
        yield _in_order(names, how)
        return
    # TFLite's files start with ??? for the background. Any other word may be a class that the model has learnt.
    kept = (ClassZero.BACKGROUND, ClassZero.UNKNOWN) if names[0].strip() == "???" else tuple(ClassZero)
    yield _in_order(names, how, kept)
    yield _in_order(names[1:], f"{names[0]!r} left out", (ClassZero.OBJECT, ClassZero.UNKNOWN))


def numbered(entries: Sequence[tuple[int, str]]) -> Iterator[Reading]:
    """Numbers may be the model's own, count from 1, or be a data set's ids, whose gaps the model has closed."""
    require_distinct(entries)
    names = dict(entries)
    low, high = min(names), max(names)
    has_gaps = not is_consecutive(list(names))
    own = tuple(ClassZero) if low != 1 else (ClassZero.BACKGROUND, ClassZero.UNKNOWN)
    yield Reading("its numbers as the model's", names, high + 1, own)
    if low == 1 or (low == 0 and high and _BACKGROUND.fullmatch(names[0].strip())):
        suits = () if low == 0 else (ClassZero.OBJECT,) if has_gaps else (ClassZero.OBJECT, ClassZero.UNKNOWN)
        lowered = {number - 1: name for number, name in entries if number}
        yield Reading("its number 1 as class 0", lowered, high, suits)
    if has_gaps:
        suits = (ClassZero.OBJECT,) if low == 1 else ()
        yield _in_order([names[number] for number in sorted(names)], "the gaps in its numbers closed", suits)
        yield _in_order(list(names.values()), "its numbers ignored", suits)


def require_distinct(entries: Sequence[tuple[int, str]]) -> None:
    seen: dict[int, str] = {}
    for number, name in entries:
        if number in seen:
            raise InputError(f"gives the number {number} to both {seen[number]!r} and {name!r}; give each its own")
        seen[number] = name


def _in_order(names: Sequence[str], how: str, suits: tuple[ClassZero, ...] = tuple(ClassZero)) -> Reading:
    return Reading(how, dict(enumerate(names)), len(names), suits)
