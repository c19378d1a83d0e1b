"""The one rule for what a writer may replace.

netfold deletes nothing. It replaces the output that the user named, and companions that it wrote itself, but no file
that the same call reads. It knows a companion as its own by a *seal*, a digest of the content that it left in a file.
"""

from __future__ import annotations

import filecmp
import hashlib
import os
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import xxhash

from netfold.errors import OptionError
from netfold.system import staging


def seal(content: bytes | Path) -> str:
    if isinstance(content, bytes):
        return f"netfold_{xxhash.xxh3_64_hexdigest(content)}"
    with content.open("rb") as file:
        return f"netfold_{hashlib.file_digest(file, xxhash.xxh3_64).hexdigest()}"


def is_sealed(path: Path, witness: Path) -> bool:
    """Whether `witness` holds the seal of what `path` holds now."""
    return path.is_file() and witness.is_file() and seal(path).encode() in witness.read_bytes()


def is_same_file(one: Path, other: Path) -> bool:
    """Under any spelling, and through any link."""
    return os.path.exists(one) and os.path.exists(other) and os.path.samefile(one, other)


def has_same_content(place: Path, draft: Path) -> bool:
    return place.is_file() and not place.is_symlink() and filecmp.cmp(place, draft, shallow=False)


@dataclass(frozen=True)
class Destination:
    """Where a call will write. Make it before the work starts: that raises OptionError where the rule forbids it.

    `companions` are the files whose names the user did not choose, each with a test of whether netfold wrote what is
    there. `force` lets them replace other files, and lets a `path` that the user chose be one of `reads`.
    """

    path: Path
    reads: Collection[Path] = ()
    companions: Mapping[Path, Callable[[Path], bool]] = field(default_factory=dict)
    force: bool = False

    def __post_init__(self) -> None:
        if not os.path.isdir(self.path.parent):
            raise OptionError(f"{self.path} cannot be written: the folder {self.path.parent} does not exist")
        self._require_free()

    @contextmanager
    def staged(self) -> Iterator[Path]:
        """A path to write, in an empty folder. If the block ends well, all that is in there is put in place.

        Files other than `path` and the companions must have names that are not in use, or be there already.
        """
        with staging.staged(self.path, together=bool(self.companions.keys() - {self.path})) as draft:
            yield draft
            self._require_free()  # the work may have taken minutes
            for place in map(self.path.with_name, os.listdir(draft.parent)):
                if place != self.path and place not in self.companions and os.path.lexists(place):
                    if not has_same_content(place, draft.with_name(place.name)):
                        raise OptionError(f"{self.path} was not written, since {place} has appeared meanwhile")
                    draft.with_name(place.name).unlink()

    def _require_free(self) -> None:
        for place in (self.path, *self.companions):
            if os.path.isdir(place):
                raise OptionError(f"{place} is a folder, where a file must be written")
            is_own = self.companions.get(place)
            read = next((file for file in self.reads if is_same_file(place, file)), None)
            if read and (is_own or not self.force):
                which = "which this call reads" if read == place else f"which this call reads as {read}"
                mend = "choose another name" + ", or give --force (force=True)" * (is_own is None)
                raise OptionError(f"the output would replace {place}, {which}; {mend}")
            if is_own and os.path.lexists(place) and not self.force and not is_own(place):
                raise OptionError(
                    f"the output would replace {place}, which netfold did not write, or which has changed since;"
                    " move it, choose another name, or give --force (force=True)"
                )
