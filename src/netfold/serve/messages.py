"""What the server and a worker say to each other. Each message is a length, and then that many bytes.

A worker gets a pickled `Job`, and answers with a `Result`. After that it gets a pickled `Frame` and then its pixels,
and answers with a `Result`, for as long as the server lives.
"""

from __future__ import annotations

import struct
from dataclasses import dataclass
from pathlib import Path

from netfold.serve.protocol import NOTHING_SEEN
from netfold.serve.settings import Compilation

LENGTH = struct.Struct("<Q")


@dataclass(frozen=True)
class Job:
    path: Path
    compilation: Compilation


@dataclass(frozen=True)
class Result:
    reply: bytes = NOTHING_SEEN
    problem: str | None = None
