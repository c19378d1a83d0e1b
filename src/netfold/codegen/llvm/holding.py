"""Keeps a fork or a Ctrl-C from landing in the middle of llvmlite."""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import llvmlite.binding as llvm

from netfold.system.forks import hold_across_forks

hold_across_forks(llvm.ffi.lib._lock._lock)  # every call into LLVM holds it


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
