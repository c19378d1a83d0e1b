"""Times netfold against ONNX Runtime and OpenVINO on the speed suite, and prints Markdown tables.

Outputs are compared first, and an engine that is wrong is not timed. The others take turns in one process, and each is
scored by its lower quartile.
"""

from __future__ import annotations

import argparse
import platform
import re
import statistics
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path

import netfold as nf
from benchmarks import zoo
from benchmarks.engines import ENGINES, NETFOLD
from netfold.ir import dims
from netfold.verification.comparison import compare_outputs
from netfold.verification.peers import open_onnxruntime
from netfold.verification.timing import FEWEST_ROUNDS, time_in_turns

# Half as much again goes before each burst, untimed. That outlasts the spinning of the last engine's idle workers.
_BURST_SECONDS = 0.3
_PEAK = "FMA peak"


@dataclass(frozen=True)
class Result:
    """`seconds` has the engines whose outputs were right. `peak` is the GFLOP/s that the threads could reach."""

    model: str
    gflop: float
    seconds: dict[str, float]
    peak: float

    @property
    def ratio(self) -> float | None:
        """netfold's speed over that of the fastest correct peer."""
        peers = [seconds for name, seconds in self.seconds.items() if name != NETFOLD]
        return min(peers) / self.seconds[NETFOLD] if peers and NETFOLD in self.seconds else None


def measure(model: zoo.Model, threads: int, rounds: int) -> Result:
    from netfold.targets.cpu.peak import fma_peak

    path, feeds = model.path(), model.feeds()
    shapes = {name: array.shape for name, array in feeds.items()}
    gflop = sum(dims.evaluate(node.flops, {}) for node in nf.load(path, shapes=shapes).nodes) / 1e9
    expected = open_onnxruntime(path, optimise=False).run(feeds)
    calls = {}
    for name, open_engine in ENGINES.items():
        call = partial(open_engine(path, shapes, threads).run, feeds)
        wrong = [comparison for comparison in compare_outputs(call(), expected) if not comparison.ok]
        if wrong:
            print(f"{name} is wrong on {model.name}: {wrong[0]}", file=sys.stderr)
        else:
            calls[name] = call

    # The peak takes its turn too, and its upper quartile matches the lower quartile of the times.
    peaks: list[float] = []
    timings = time_in_turns({**calls, _PEAK: lambda: peaks.append(fma_peak())}, rounds, _BURST_SECONDS)
    peak = threads * statistics.quantiles(peaks)[-1]
    return Result(model.name, gflop, {name: timings[name].score for name in calls}, peak)


def format_table(results: Sequence[Result]) -> str:
    header = ["model", "GFLOP", *(f"{name} (ms)" for name in ENGINES), "speed ratio", "GFLOP/s", "share of FMA peak"]
    rows = [header, ["---", *["---:"] * (len(header) - 1)], *map(_row, results)]
    ratios = [result.ratio for result in results]
    mean = "none" if None in ratios else f"{statistics.geometric_mean(ratios):.2f}"
    rows.append(["geometric mean", *[""] * (len(header) - 4), mean, "", ""])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _row(result: Result) -> list[str]:
    times = [f"{result.seconds[name] * 1e3:.1f}" if name in result.seconds else "wrong" for name in ENGINES]
    if result.ratio is None:
        return [result.model, f"{result.gflop:.1f}", *times, "", "", ""]
    rate = result.gflop / result.seconds[NETFOLD]
    return [
        result.model,
        f"{result.gflop:.1f}",
        *times,
        f"{result.ratio:.2f}",
        f"{rate:.0f}",
        f"{rate / result.peak:.0%}",
    ]


def _processor() -> str:
    details = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.*)", details.read_text(encoding="utf-8")) if details.exists() else None
    return found[1] if found else platform.processor() or platform.machine()


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    parser.add_argument("--models", nargs="+", choices=zoo.SUITE, default=list(zoo.SUITE))
    parser.add_argument("--threads", nargs="+", type=int, default=[1], help="a table for each count (default: 1)")
    parser.add_argument(
        "--rounds", type=int, default=FEWEST_ROUNDS, help="the turns of each engine (default: %(default)s)"
    )
    arguments = parser.parse_args()
    if arguments.rounds < FEWEST_ROUNDS or min(arguments.threads) < 1:
        parser.error(f"it takes at least {FEWEST_ROUNDS} rounds and 1 thread")

    versions = ", ".join(f"{name} {version(name)}" for name in (*ENGINES, "llvmlite"))
    print(f"{_processor()}; Python {platform.python_version()}, {versions}.")
    print(
        "The speed ratio is the time of the fastest correct peer over netfold's. FLOPs are those of the source graph."
    )
    failed = False
    for threads in arguments.threads:
        results = []
        for name in arguments.models:
            print(f"Timing {name} on {threads} thread(s)", file=sys.stderr)
            results.append(measure(zoo.SUITE[name], threads, arguments.rounds))
        peaks = [result.peak for result in results]
        print(f"\n{threads} thread(s), where the FMA peak read {min(peaks):.0f} to {max(peaks):.0f} GFLOP/s:\n")
        print(format_table(results), flush=True)
        failed |= any(result.ratio is None for result in results)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
