"""Every environment variable that netfold reads."""

from __future__ import annotations

import os
from dataclasses import dataclass


@dataclass(frozen=True)
class Setting:
    variable: str
    meaning: str

    def read(self) -> str | None:
        """The value now, or None where it is unset or blank."""
        return os.environ.get(self.variable, "").strip() or None


INSTRUCTION_SET = Setting("NETFOLD_ISA", "Holds the cpu target to `sse4`, `avx2` or `avx512`.")
CACHE_FOLDER = Setting("NETFOLD_CACHE_DIR", "Where compiled code is kept, in place of the user's cache folder.")
CACHE_MEGABYTES = Setting("NETFOLD_CACHE_MB", "The most that the cache may hold. 0 turns it off.")
ONEDNN_LIBRARY = Setting("NETFOLD_ONEDNN", "oneDNN's library, or the prefix that it is installed in.")
TRITON_INTERPRET = Setting("TRITON_INTERPRET", "1 runs the gpu target in Triton's interpreter, on the CPU.")
