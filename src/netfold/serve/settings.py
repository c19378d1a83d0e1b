"""What the owner of a server decides."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

DEFAULT_ENDPOINT = "ipc:///tmp/cache/zmq_detector"


@dataclass(frozen=True)
class Compilation:
    target: str = "cpu"
    threads: int | None = None
    fast_math: bool = True


@dataclass(frozen=True)
class Settings:
    """`handshake_seconds` is how long a handshake waits for a compile, and `timeout_seconds` a client for a frame."""

    endpoint: str
    folder: Path
    compilation: Compilation
    allow_remote: bool
    uploads: bool
    upload_bytes: int
    most_models: int
    handshake_seconds: float
    timeout_seconds: float
