"""Files as each system has them: their owners, mappings and locks. These functions raise OSError."""

from __future__ import annotations

import fcntl
import mmap
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from netfold.system.memory import aligned_bytes

HUGE_PAGE = 1 << 21
_STDERR = 2
Mapped: TypeAlias = mmap.mmap


def is_trusted(status: os.stat_result) -> bool:
    """Whether nobody but this user and root can have written it."""
    return status.st_uid in (0, os.geteuid()) and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def read_trusted(path: Path) -> NDArray[Any] | None:
    """The bytes of a plain file that `is_trusted`. A link is not followed."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        status = os.fstat(descriptor)
        return contents(descriptor, status.st_size) if stat.S_ISREG(status.st_mode) and is_trusted(status) else None
    finally:
        os.close(descriptor)


def contents(descriptor: int, length: int) -> NDArray[Any]:
    """The start of a file. A short one is copied, since each mapping keeps a descriptor open."""
    if length < HUGE_PAGE:
        copy = aligned_bytes(length)
        copy[:] = np.frombuffer(os.pread(descriptor, length, 0), np.uint8)
        return copy
    mapping = mmap.mmap(descriptor, length, access=mmap.ACCESS_READ)
    with suppress(AttributeError, OSError):  # only Linux has it, and not in every build
        mapping.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(mapping, np.uint8)


def mapped(path: Path) -> Mapped:
    """For a short look, in a `with` block: a file that shrinks under its mapping is a fatal signal."""
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def try_lock(file: IO[bytes]) -> bool:
    """False if another process holds it. The system drops the lock however the process ends."""
    with suppress(BlockingIOError):
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


@contextmanager
def without_native_logs() -> Iterator[None]:
    """Drops what is written to the descriptor of standard error, as TensorFlow's C++ does whatever its log level."""
    try:
        kept = os.dup(_STDERR)
    except OSError:  # it is closed
        yield
        return
    try:
        with suppress(AttributeError, OSError, ValueError):
            sys.stderr.flush()
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), _STDERR)
        yield
    finally:
        os.dup2(kept, _STDERR)
        os.close(kept)
