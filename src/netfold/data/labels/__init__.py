"""Label files. Each is read in every plausible way, and the model's classes choose among the readings."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from netfold.data.labels.documents import document_readings
from netfold.data.labels.lines import line_readings
from netfold.data.labels.readings import ClassZero, Reading
from netfold.errors import InputError

_FENCED = re.compile(r"\s*```\w*\n(.*)```\s*", re.DOTALL)
_SYNSET = re.compile(r"^n\d{8}[\s,:]+(?=\S)")


@dataclass(frozen=True)
class Labels:
    path: Path
    readings: Sequence[Reading]

    def for_classes(self, count: int) -> list[str] | None:
        """A name for each class, or None if the file is for another number of them."""
        fitting = [reading for reading in self.readings if reading.count == count]
        if not fitting:
            return None
        names = self._agreed(fitting, range(count))
        return [names.get(index, f"(class {index})") for index in range(count)]

    def for_detections(self, found: Collection[int], count: int | None, zero: ClassZero) -> dict[int, str]:
        """The names of the classes `found`, by a detector whose outputs may not show its `count`."""
        if count is None:
            plausible = [reading for reading in self.readings if zero in reading.suits]
            fitting = [reading for reading in plausible if reading.count > max(found, default=-1)]
            misfit = f"the model found class {max(found, default=0)}"
        else:
            fitting = [reading for reading in self.readings if reading.count == count]
            misfit = f"the model has {count} classes"
        if not fitting:
            raise self.misfit(misfit)
        return self._agreed(fitting, sorted(found))

    def misfit(self, reason: str) -> InputError:
        reading = self.readings[0]
        first, last = (reading.names[end(reading.names)] for end in (min, max))
        return InputError(
            f"{self.path} has {len(reading.names)} labels, from {first!r} to {last!r}, read with {reading.how},"
            f" but {reason}; give the model's own label file, with one name for each class and no heading"
        )

    def _agreed(self, readings: Sequence[Reading], classes: Collection[int]) -> dict[int, str]:
        first, *others = readings
        for other in others:
            for index in classes:
                one, another = (reading.names.get(index) or None for reading in (first, other))
                if one != another:
                    raise InputError(
                        f"the label file {self.path} can be read in two ways: class {index} is {_called(one)} with"
                        f" {first.how}, but {_called(another)} with {other.how}; start each line with the model's own"
                        " number for its class and a colon, as in `0: cat`"
                    )
        return {index: name for index in classes if (name := first.names.get(index))}


def read_labels(path: Path) -> Labels:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"the label file {path} is not UTF-8 text; save it as UTF-8") from None
    if "\0" in text:
        raise InputError(f"the label file {path} is not UTF-8 text, or holds a NUL; save it as plain UTF-8")
    text = text.replace("\N{NO-BREAK SPACE}", " ")
    text = fenced[1] if (fenced := _FENCED.fullmatch(text)) else text
    try:
        readings = document_readings(text, path.suffix.lower()) or line_readings(text)
    except InputError as error:
        raise InputError(f"the label file {path} {error}") from None
    tidied = [replace(each, names={index: _tidied(name) for index, name in each.names.items()}) for each in readings]
    named = [reading for reading in tidied if any(reading.names.values())]
    if not named:
        raise InputError(f"the label file {path} is empty of names; put one on each line")
    return Labels(path, named)


def _tidied(name: str) -> str:
    """Without the id of an ImageNet synset, and with accents composed."""
    return _SYNSET.sub("", unicodedata.normalize("NFC", name.strip()))


def _called(name: str | None) -> str:
    return "unnamed" if name is None else repr(name)
