"""Exporting a graph and running it in the real LiteRT or onert, in a child process that lasts until one crashes."""

import atexit
import importlib
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np

import netfold as nf
from netfold.exporters import ExportOptions
from netfold.exporters.tflite import write
from netfold.verification.runners import RUNNERS
from tests.ncnn.running import feeds_for

SUFFIXES = (".tflite", ".circle")
_children = []


class RuntimeFailure(Exception):
    pass


def run_file(path, ports, all_feeds):
    """The outputs for each of the feeds, from one loading of the file."""
    if not _children:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        _children.append(subprocess.Popen([sys.executable, "-m", __name__], cwd=Path(__file__).parents[2], **pipes))
    (child,) = _children
    pickle.dump((path, ports, all_feeds), child.stdin)
    child.stdin.flush()
    try:
        outcome = pickle.load(child.stdout)
    except EOFError:
        outcome = f"it crashed with the status {child.wait()}"
    if isinstance(outcome, str):
        _stop()  # its memory may be damaged
        raise RuntimeFailure(outcome)
    return outcome


@atexit.register
def _stop():
    if _children:
        _children.pop().communicate()


def check(graph, path, feeds=None, tolerance=1e-4, sizes=None, **options):
    """Holds the file to `ref`, and gives what was written."""
    feeds = feeds_for(graph, **sizes or {}) if feeds is None else feeds
    written = write(graph, path, ExportOptions(**options))
    (found,), expected = run_file(path, written.ports, [feeds]), nf.compile(graph, "ref").run(feeds)
    assert list(found) == list(expected)
    for name, array in expected.items():
        assert (found[name].shape, found[name].dtype) == (array.shape, array.dtype), name
        if array.dtype.kind == "f":
            np.testing.assert_allclose(found[name], array, tolerance, tolerance, err_msg=name)
        else:
            np.testing.assert_array_equal(found[name], array, err_msg=name)
    return written


def _serve():
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # the runtimes print
    while sys.stdin.buffer.peek():
        path, ports, all_feeds = pickle.load(sys.stdin.buffer)
        try:
            run = importlib.import_module(f"netfold.verification.runners.{RUNNERS[path.suffix].module}").load(
                path, ports
            )
            outcome = [run(feeds) for feeds in all_feeds]
        except Exception as error:
            outcome = f"{type(error).__name__}: {error}"
        pickle.dump(outcome, replies)
        replies.flush()


if __name__ == "__main__":
    _serve()
