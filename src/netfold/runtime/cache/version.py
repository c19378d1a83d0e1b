"""Which netfold this is. Its sources tell, since a checkout changes while its version number does not."""

from __future__ import annotations

import functools
import os
import sys
from pathlib import Path

import numpy as np
import xxhash

from netfold.system.stamps import Stamp, stamp

_PACKAGE = str(Path(__file__).parents[2])


def _source_stamps() -> dict[str, Stamp]:
    files = (f"{folder}/{name}" for folder, _, names in os.walk(_PACKAGE) for name in names if name.endswith(".py"))
    try:
        return {file: stamp(file) for file in sorted(files)}
    except OSError:
        return {}


_AT_IMPORT = _source_stamps()


def sources_unchanged() -> bool:
    """False once a source file is edited, after which this process may hold a mixture of two versions."""
    return bool(_AT_IMPORT) and _source_stamps() == _AT_IMPORT


@functools.cache
def version() -> str:
    digest = xxhash.xxh3_128(f"{sys.version_info[:2]} {np.__version__}".encode())
    for file in _AT_IMPORT:
        with open(file, "rb", buffering=0) as source:
            digest.update(file.removeprefix(_PACKAGE).encode() + b"\0" + source.readall() + b"\0")
    return digest.hexdigest()
