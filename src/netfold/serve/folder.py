"""The folder of models. No name from a client leads out of it."""

from __future__ import annotations

import hashlib
import os
import re
import secrets
import stat
from pathlib import Path
from typing import TypeAlias

Stamp: TypeAlias = tuple[int, int, int, int]

_LONGEST_NAME_BYTES = 255


def file_name(name: str) -> str:
    """A plain name stays. Any other becomes a plain one, which its digest keeps apart from the rest."""
    encoded = name.encode(errors="surrogatepass")
    if name.isprintable() and len(encoded) <= _LONGEST_NAME_BYTES and not re.search(r"^\.|[/\\]", name):
        return name
    return f"{hashlib.sha256(encoded).hexdigest()[:16]}-{re.sub(r'[^A-Za-z0-9.-]+', '_', name[-64:])}"


def stamp_of(path: Path) -> Stamp | None:
    """What changes when a file is written or replaced. None where there is no regular file."""
    try:
        found = path.stat()
    except OSError:
        return None
    return (found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns) if stat.S_ISREG(found.st_mode) else None


def draft_in(folder: Path) -> Path:
    """A place for an upload until it has proved good. It starts with a dot, so no client can name it."""
    return folder / f".upload-{secrets.token_hex(8)}"


def write_draft(path: Path, content: memoryview) -> None:
    with path.open("xb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
