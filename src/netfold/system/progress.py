"""A bar on the terminal for a compile that takes long. It is gone when the compile ends."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from netfold.system.forks import ForkSafeLock

QUIET_SECONDS = 1.0
_REDRAW_SECONDS = 0.1
_terminal = ForkSafeLock()  # of several compiles at once, the first has the bar


class _Bar(threading.Thread):
    def __init__(self) -> None:
        super().__init__(name="netfold progress", daemon=True)
        self.state: tuple[str, int, int | None] = ("Compiling", 0, None)
        self.finished = threading.Event()

    def run(self) -> None:
        if self.finished.wait(QUIET_SECONDS):
            return

        from rich.console import Console
        from rich.live import Live
        from rich.progress_bar import ProgressBar
        from rich.table import Table

        def image() -> Table:
            stage, done, total = self.state
            row = Table.grid(padding=(0, 1))
            row.add_row(stage, ProgressBar(total, done, width=30), f"{done}/{total}" if total else "")
            return row

        with Live(
            console=Console(stderr=True),
            get_renderable=image,
            refresh_per_second=1 / _REDRAW_SECONDS,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        ):
            self.finished.wait()


_current: ContextVar[_Bar | None] = ContextVar("progress", default=None)


@contextmanager
def shown_if_slow() -> Iterator[None]:
    terminal = _terminal()
    if not _on_terminal() or not terminal.acquire(blocking=False):
        yield
        return
    bar = _Bar()
    token = _current.set(bar)
    try:
        bar.start()
        yield
    finally:
        bar.finished.set()
        _current.reset(token)
        terminal.release()
        if bar.is_alive():
            bar.join()


@contextmanager
def hidden() -> Iterator[None]:
    """For a caller that has a bar of its own on the terminal."""
    with _terminal():
        yield


def report(stage: str, done: int = 0, total: int | None = None) -> None:
    if bar := _current.get():
        bar.state = (stage, done, total)


def _on_terminal() -> bool:
    try:
        return sys.stderr.isatty()
    except (AttributeError, ValueError):  # it may be None, or closed
        return False
