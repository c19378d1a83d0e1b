"""Memory that starts on a cache line."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

ALIGNMENT = 64


def aligned(count: int, alignment: int = ALIGNMENT) -> int:
    return count + -count % alignment


def aligned_bytes(count: int) -> NDArray[np.uint8]:
    """Zeroed."""
    memory = np.zeros(count + ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % ALIGNMENT
    return memory[start : start + count]


def yield_when_memory_runs_out() -> None:
    """Asks the system to end this process before any other."""
    with suppress(OSError):  # only Linux has it
        Path("/proc/self/oom_score_adj").write_text("1000")
