"""rapidocr, unmodified, reading a page on netfold and on ONNX Runtime: start-up and time per page. Prints Markdown.

`install()` holds for a whole process, so each engine has one of its own, and the two take turns. A page's time
includes rapidocr's own work on the image. A start runs from a fresh process to the first page's text.
"""

from __future__ import annotations

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import isolated, markdown
from netfold.verification.timing import time_in_turns

NETFOLD, ONNXRUNTIME = ENGINES = ("netfold", "onnxruntime")

_WARM_ROUNDS = 3
_BURST_SECONDS = 0.5
_PIXELS_APART, _SCORES_APART = 1, 1e-3


class Application:
    """A running `benchmarks.application_runs`. `first` is its first report, which took `seconds` from the start."""

    def __init__(self, child: subprocess.Popen[str], began: float) -> None:
        self._child = child
        self.first = self._report()
        self.seconds = time.perf_counter() - began

    def again(self) -> dict[str, Any]:
        print(file=self._child.stdin, flush=True)
        return self._report()

    def _report(self) -> dict[str, Any]:
        if not (line := self._child.stdout.readline()):
            raise RuntimeError(f"{self._child.args} ended with the status {self._child.wait()}")
        return json.loads(line)


@contextmanager
def started(engine: str, application: str, files: Sequence[Path], threads: int = 0) -> Iterator[Application]:
    command = [sys.executable, "-m", "benchmarks.application_runs", engine, application, str(threads), *files]
    began, root = time.perf_counter(), Path(__file__).parents[1]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, cwd=root) as child:
        yield Application(child, began)


def write_page(folder: Path) -> Path:
    from PIL import Image
    from skimage import data

    Image.fromarray(data.page()).save(folder / "page.png")
    return folder / "page.png"


def same_reading(ours: dict[str, Any], theirs: dict[str, Any]) -> bool:
    return (
        ours["texts"] == theirs["texts"]
        and np.allclose(ours["boxes"], theirs["boxes"], rtol=0, atol=_PIXELS_APART)
        and np.allclose(ours["scores"], theirs["scores"], rtol=0, atol=_SCORES_APART)
    )


def _start_seconds(engine: str, page: Path, threads: int) -> float:
    with started(engine, "rapidocr", [page], threads) as application:
        return application.seconds


def _page_seconds(page: Path, threads: int) -> list[float]:
    with ExitStack() as stack:
        running = {engine: stack.enter_context(started(engine, "rapidocr", [page], threads)) for engine in ENGINES}
        (ours,), (theirs,) = (running[engine].first["answers"] for engine in ENGINES)
        if not same_reading(ours, theirs):
            raise SystemExit(f"netfold is wrong on rapidocr: it gives {ours}, and ONNX Runtime {theirs}")
        timings = time_in_turns({name: each.again for name, each in running.items()}, burst_seconds=_BURST_SECONDS)
    return [timings[engine].score for engine in ENGINES]


@isolated()
def _row(page: Path, threads: int) -> list[str]:
    """The cold start has an empty cache, and is run once. Of the others, the median counts."""
    _start_seconds(ONNXRUNTIME, page, threads)  # brings the packages and the models into memory
    cold = _start_seconds(NETFOLD, page, threads)
    rounds = [[_start_seconds(engine, page, threads) for engine in ENGINES] for _ in range(_WARM_ROUNDS)]
    starts = [f"{seconds:.2f}" for seconds in (cold, *map(statistics.median, zip(*rounds)))]
    ours, theirs = _page_seconds(page, threads)
    return [str(threads), f"{ours * 1e3:.0f}", f"{theirs * 1e3:.0f}", f"{theirs / ours:.2f}", *starts]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.applications", description=__doc__)
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    threads = parser.parse_args().threads
    with tempfile.TemporaryDirectory(prefix="netfold-bench-") as folder:
        page = write_page(Path(folder))
        rows = [_row(page, count) for count in threads]
    pages = ["netfold, a page (ms)", "onnxruntime, a page (ms)", "speed ratio"]
    starts = ["netfold, cold start (s)", "netfold, warm start (s)", "onnxruntime, start (s)"]
    print(f"\nrapidocr on skimage.data.page():\n\n{markdown(['threads', *pages, *starts], rows)}")


if __name__ == "__main__":
    main()
