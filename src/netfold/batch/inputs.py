"""The folder of inputs. An input's name is its path within that folder."""

from __future__ import annotations

import hashlib
import os
from dataclasses import dataclass, field
from pathlib import Path

from netfold.batch.job import Outcome
from netfold.batch.results import LOCK_NAME
from netfold.data.preparation import image_suffixes


@dataclass
class Listing:
    """`ignored` has files of other kinds, links to folders and other batches' results. `unreadable` has folders."""

    names: list[str] = field(default_factory=list)
    ignored: list[str] = field(default_factory=list)
    unreadable: list[Outcome] = field(default_factory=list)


@dataclass(frozen=True)
class InputFolder:
    path: Path

    @property
    def identity(self) -> str:
        """Differs for another folder, even one that is mounted or moved in the place of this one."""
        return hashlib.sha256(repr((self.path, self.path.stat().st_ino)).encode()).hexdigest()[:16]

    def listing(self, output: Path) -> Listing:
        """Hidden files and folders are left out, and so is `output`."""
        found, suffixes = Listing(), {".npy", ".npz", *image_suffixes()}

        def note(error: OSError) -> None:
            found.unreadable.append(unreadable(self._name(Path(error.filename)), error))

        for parent, folders, files in os.walk(self.path, onerror=note):
            visible = [path for name in sorted(folders) if name[0] != "." and (path := Path(parent, name)) != output]
            passed = [path for path in visible if os.path.islink(path) or os.path.exists(path / LOCK_NAME)]
            folders[:] = [path.name for path in visible if path not in passed]
            found.ignored += map(self._name, passed)
            for path in (Path(parent, name) for name in sorted(files) if name[0] != "."):
                (found.names if path.suffix.lower() in suffixes else found.ignored).append(self._name(path))
        return found

    def read(self, name: str) -> bytes | Outcome:
        """The content, or why there is none."""
        try:
            return self._regular(name).read_bytes()
        except OSError as error:
            return unreadable(name, error)

    def digest(self, name: str) -> str:
        with self._regular(name).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    def _regular(self, name: str) -> Path:
        path = self.path / name
        if path.exists() and not path.is_file():
            raise OSError(0, "it is not a regular file", str(path))  # reading a pipe might never end
        return path

    def _name(self, path: Path) -> str:
        return path.relative_to(self.path).as_posix()


def unreadable(name: str, error: OSError) -> Outcome:
    return Outcome(name, problem=f"{error.filename or name} cannot be read: {error.strerror}")
