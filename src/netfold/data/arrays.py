"""NumPy's .npy and .npz files."""

from __future__ import annotations

import itertools
import zipfile
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import IO

import numpy as np

from netfold import limits
from netfold.errors import InputError
from netfold.ir import Array

_NUL_SYMBOL = "\u2400"  # a name in a zip file ends at a NUL


def read_arrays(file: IO[bytes], path: Path) -> dict[str, Array] | None:
    """The arrays by name, or None for another kind of file. As with np.savez, nameless ones are arr_0, arr_1, ..."""
    head = file.read(6)
    if not head:
        raise InputError(f"{path} is empty")
    if not head.startswith((b"\x93NUMPY", b"PK\x03\x04")):
        return None
    file.seek(0)
    try:
        loaded = np.load(file, allow_pickle=False)
        if not isinstance(loaded, np.ndarray):
            limits.require_unpackable(loaded.zip, str(path))
        arrays = {"arr_0": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except (ValueError, EOFError, MemoryError, OverflowError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} cannot be read as NumPy arrays: {error}") from None
    if not all(isinstance(array, np.ndarray) for array in arrays.values()):
        raise InputError(f"{path} is an archive of something other than NumPy arrays")
    return {array_name(key): array for key, array in arrays.items()}


def array_name(key: str) -> str:
    """The name that `write_arrays` stores under this key."""
    return key.replace(_NUL_SYMBOL, "\0")


def write_arrays(archive: zipfile.ZipFile, arrays: Mapping[str, Array]) -> None:
    """np.savez takes names as keywords, so it cannot store an array that is called "file"."""
    for name, array in arrays.items():
        with archive.open(name.replace("\0", _NUL_SYMBOL) + ".npy", "w", force_zip64=True) as member:
            np.save(member, array)


def given_names(keys: Iterable[str]) -> list[str | None]:
    """None for an array that np.savez has numbered, since it had no name."""
    numbers = itertools.count()
    return [None if key.startswith("arr_") and key == f"arr_{next(numbers)}" else key for key in keys]


def save_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    """A .npy file takes the only one."""
    with path.open("wb") as file:
        if path.suffix.lower() == ".npy":
            np.save(file, next(iter(arrays.values())))
        else:
            with zipfile.ZipFile(file, "w") as archive:
                write_arrays(archive, arrays)
