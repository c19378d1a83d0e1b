"""Keeps Python's cycle collector from walking a growing graph again and again."""

from __future__ import annotations

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

_pauses: list[None] = []  # those that turned the collector off, and have yet to turn it on


@contextmanager
def collector_paused() -> Iterator[None]:
    """On a large graph the collector takes a third of the time. It catches up at the first allocation afterwards."""
    if not gc.isenabled():
        yield
        return
    try:
        _pauses.append(None)
        gc.disable()
        yield
    finally:
        _resume()


def _resume() -> None:
    if _pauses:
        gc.enable()
        del _pauses[-1:]


os.register_at_fork(after_in_child=_resume)  # the thread that paused it may be one that the child lacks
