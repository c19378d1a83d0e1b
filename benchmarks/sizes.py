"""What dynamic input sizes cost: speed, the first call at a new size, and memory. Prints a Markdown table."""

from __future__ import annotations

import itertools
import statistics
import time
from collections.abc import Callable, Iterable
from functools import partial

import numpy as np
import psutil

import netfold as nf
from benchmarks import zoo
from benchmarks.harness import command_line, isolated, shapes_of
from netfold.verification.timing import time_in_turns

Shape = tuple[int, ...]
_SIZES_SEEN = 1000
_SIZES_TO_FILL_CACHES = 300

# For each model: growing shapes of a realistic size, and at least 1,000 small ones.
SHAPES: dict[str, tuple[Iterable[Shape], Iterable[Shape]]] = {
    "ocr-det": (
        [(1, 3, 160 + 32 * step, 320 + 32 * step) for step in range(10)],
        sorted(((n, 3, 32 * h, 32 * w) for n, h, w in itertools.product(range(1, 80), repeat=3)), key=np.prod),
    ),
    "ocr-rec": (
        [(1, 3, 48, 200 + 67 * step) for step in range(10)],
        [(batch, 3, 48, width) for batch in (1, 2) for width in range(16, 516)],
    ),
    "minilm": (
        [(1, 20 + 31 * step) for step in range(10)],
        sorted(itertools.product(range(1, 41), range(1, 101)), key=np.prod),
    ),
}


def _feeds(model: zoo.Model) -> Callable[[Shape], zoo.Feeds]:
    usual = model.feeds()
    return lambda shape: {name: np.resize(array, shape) for name, array in usual.items()}


def _seconds(program: nf.Program, feeds: zoo.Feeds) -> float:
    start = time.perf_counter()
    program.run(feeds)
    return time.perf_counter() - start


def slowdown(program: nf.Program, model: zoo.Model) -> float:
    feeds = model.feeds()
    fixed = nf.compile(model.path(), threads=1, shapes=shapes_of(feeds))
    timings = time_in_turns({"free": partial(program.run, feeds), "fixed": partial(fixed.run, feeds)}, 16, 0.2)
    return timings["free"].score / timings["fixed"].score


def first_call_costs(program: nf.Program, feeds: Iterable[zoo.Feeds]) -> list[float]:
    """For each new size, the seconds by which the first call exceeds the median of five more."""
    return [_seconds(program, each) - statistics.median(_seconds(program, each) for _ in range(5)) for each in feeds]


def resident_megabytes(
    program: nf.Program, feeds_for: Callable[[Shape], zoo.Feeds], shapes: list[Shape]
) -> list[float]:
    """Once the bounded caches are full, and at the end. The largest shape goes first, since the arena only grows."""
    readings = []
    for seen, shape in enumerate(sorted(shapes, key=np.prod, reverse=True), 1):
        program.run(feeds_for(shape))
        if seen in (_SIZES_TO_FILL_CACHES, len(shapes)):
            readings.append(psutil.Process().memory_info().rss / 1e6)
    return readings


@isolated()
def main() -> None:
    arguments = command_line("sizes", __doc__, SHAPES).parse_args()
    memory = f"resident MB after {_SIZES_TO_FILL_CACHES} and {_SIZES_SEEN:,} sizes"
    print(f"| model | time, free over fixed sizes | first call at a new size, extra ms: median, worst | {memory} |")
    print("| --- | ---: | ---: | ---: |")
    for name in arguments.models:
        model, (realistic, small) = zoo.SUITE[name], SHAPES[name]
        program, feeds_for = nf.compile(model.path(), threads=1), _feeds(model)
        extra = first_call_costs(program, map(feeds_for, realistic))
        ratio = slowdown(program, model)
        early, late = resident_megabytes(program, feeds_for, list(itertools.islice(small, _SIZES_SEEN)))
        first = f"{statistics.median(extra) * 1e3:.0f}, {max(extra) * 1e3:.0f}"
        print(f"| {name} | {ratio:.2f} | {first} | {early:.0f}, {late:.0f} |", flush=True)


if __name__ == "__main__":
    main()
