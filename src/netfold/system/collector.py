"""Keeps Python's cycle collector from walking a growing graph again and again."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from netfold.system.forks import after_fork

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


after_fork(_resume)  # the thread that paused it may be one that the child lacks
