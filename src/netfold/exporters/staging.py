"""Writing a model and its data files so that an earlier one stays whole until the new one is complete."""

from __future__ import annotations

import os
import re
import secrets
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from netfold.errors import OptionError


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """A path of the same name in an empty folder. If the block ends well, all that is in there moves beside `path`.

    Data files have names that are not in use and move first, so renaming the model is the one step that counts.
    """
    if path.is_dir():
        raise OptionError(f"{path} is a folder; name the file to write")
    try:
        with tempfile.TemporaryDirectory(".partial", ".netfold-", path.parent) as folder:
            draft = Path(folder, path.name)
            yield draft
            if path.exists():
                shutil.copymode(path, draft)
            for file in sorted(draft.parent.iterdir(), key=lambda file: file == draft):
                with file.open("rb") as opened:
                    os.fsync(opened.fileno())
                file.replace(path.with_name(file.name))
    except OSError as error:
        raise OptionError(f"{path} cannot be written: {error.strerror}") from error


def unused_data_name(path: Path) -> str:
    name = f"{path.name}.data"
    return f"{path.name}.{secrets.token_hex(4)}.data" if os.path.lexists(path.with_name(name)) else name


def own_data_files(path: Path, names: Iterable[str]) -> list[Path]:
    """Of the data files that the model at `path` refers to, those that are named after it."""
    pattern = re.escape(path.name) + r"(\.[0-9a-f]{8})?\.data"
    return [path.with_name(name) for name in names if re.fullmatch(pattern, name)]
