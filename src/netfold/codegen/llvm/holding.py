"""Keeps a fork or a Ctrl-C from landing in the middle of llvmlite."""

from __future__ import annotations

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import llvmlite.binding as llvm

# Every call into LLVM holds this lock. A fork waits for the call to end, so the child gets LLVM whole and unlocked.
_lock = llvm.ffi.lib._lock._lock
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


@contextmanager
def interrupt_held() -> Iterator[None]:
    """Ctrl-C takes effect at the end. llvmlite does much of its work in finalisers, where an exception is lost."""
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or handler is not signal.default_int_handler:
        yield
        return
    pressed: list[int] = []
    signal.signal(signal.SIGINT, lambda number, frame: pressed.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if pressed:
            raise KeyboardInterrupt
