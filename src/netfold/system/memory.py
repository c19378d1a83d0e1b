"""Memory that starts on a cache line."""

from __future__ import annotations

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
