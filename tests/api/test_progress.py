"""The progress bar: on a terminal only, and only for a slow compile."""

import io
import sys
import threading

import pytest

import netfold as nf
from netfold.system import progress
from netfold.targets.cpu import compiler
from tests.api import models


class Screen(io.StringIO):
    def __init__(self, terminal):
        super().__init__()
        self.isatty, self.shows_kernels = lambda: terminal, threading.Event()

    def write(self, text):
        if "Compiling kernels" in text:
            self.shows_kernels.set()
        return super().write(text)


def test_a_slow_compile_shows_its_kernels(monkeypatch):
    screen, object_code = Screen(terminal=True), compiler._object_code
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    monkeypatch.setattr(
        compiler, "_object_code", lambda request: screen.shows_kernels.wait(60) and object_code(request)
    )
    nf.compile(models.dense())
    assert "0/1" in screen.getvalue()
    assert not any(thread.name == "netfold progress" for thread in threading.enumerate())


@pytest.mark.parametrize(("terminal", "quiet_seconds"), [(False, 0), (True, 3600)])
def test_a_pipe_or_a_quick_compile_shows_nothing(monkeypatch, terminal, quiet_seconds):
    screen = Screen(terminal)
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr(progress, "QUIET_SECONDS", quiet_seconds)
    nf.compile(models.dense())
    assert screen.getvalue() == ""
