"""Times the onednn target against cpu on the speed suite, whole and layer by layer, and prints Markdown tables.

Both are checked against ONNX Runtime first. They take turns in one process, and each is scored by its lower quartile.
"""

from __future__ import annotations

import statistics
import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

import netfold as nf
from benchmarks import zoo
from benchmarks.harness import command_line, isolated, markdown, require_right, shapes_of
from netfold.runtime.executable import StepInfo
from netfold.runtime.program import Program
from netfold.targets.onednn.library import library
from netfold.verification.peers import open_onnxruntime
from netfold.verification.timing import FEWEST_ROUNDS, time_in_turns

TARGETS = ("cpu", "onednn")
_KINDS = ("conv_transpose", "conv", "matmul", "max_pool", "average_pool", "softmax", "layer_norm")
_GAPS = 2

Timings = Sequence[tuple[StepInfo, float]]


@dataclass(frozen=True)
class Layer:
    """A source layer, or a group of them. `how` names oneDNN's implementations, and the generated kernels."""

    name: str
    how: str
    cpu: float
    onednn: float

    @property
    def cells(self) -> list[str]:
        ratio = f"{self.onednn / self.cpu:.2f}" if self.cpu and self.onednn else ""
        return [self.name, self.how, f"{self.cpu * 1e3:.2f}", f"{self.onednn * 1e3:.2f}", ratio]


def _by_origin(runs: Sequence[Timings]) -> dict[str, float]:
    seconds: dict[str, float] = defaultdict(float)
    for (step, _), score in zip(runs[0], np.percentile([[taken for _, taken in run] for run in runs], 25, axis=0)):
        seconds[step.origin] += score
    return seconds


def compare_layers(runs: Mapping[str, Sequence[Timings]]) -> dict[str, list[Layer]]:
    """The layers of each kind. A step counts for the layer that it is named after, with all that is fused into it."""
    cpu, onednn = (_by_origin(runs[target]) for target in TARGETS)
    steps: dict[str, list[StepInfo]] = defaultdict(list)
    for step, _ in runs["onednn"][0]:
        steps[step.origin].append(step)
    kinds: dict[str, list[Layer]] = defaultdict(list)
    for origin in cpu | onednn:
        ops = {op for step in steps[origin] for op in step.kernel.split("+")}
        how = ", ".join(dict.fromkeys(step.primitive or "generated" for step in steps[origin]))
        kind = next((kind for kind in _KINDS if kind in ops), "other")
        kinds[kind].append(Layer(origin, how, cpu.get(origin, 0.0), onednn.get(origin, 0.0)))
    return kinds


def summary(kinds: Mapping[str, Sequence[Layer]]) -> list[Layer]:
    """A row for each kind, and then the single layers with the largest gaps either way."""
    rows = [
        Layer(f"{kind} ({len(layers)})", "", sum(one.cpu for one in layers), sum(one.onednn for one in layers))
        for kind, layers in kinds.items()
    ]
    shared = [layer for layers in kinds.values() for layer in layers if layer.cpu and layer.onednn]
    shared.sort(key=lambda layer: layer.onednn - layer.cpu)
    ahead = [layer for layer in shared[:_GAPS] if layer.onednn < layer.cpu]
    behind = [layer for layer in shared[::-1][:_GAPS] if layer.onednn > layer.cpu]
    return [*sorted(rows, key=lambda row: -row.onednn), *behind, *ahead]


def _profiles(programs: Mapping[str, Program], feeds: zoo.Feeds) -> dict[str, list[Timings]]:
    runs: dict[str, list[Timings]] = {target: [] for target in programs}
    for _ in range(FEWEST_ROUNDS):
        for target, program in programs.items():
            runs[target].append(program.profile(feeds))
    return runs


@isolated()
def main() -> None:
    parser = command_line("onednn", __doc__, zoo.SUITE)
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2], help="layers are compared at the first")
    parser.add_argument("--all-layers", action="store_true", help="lists every layer, not kinds and the largest gaps")
    arguments = parser.parse_args()
    try:
        print(f"oneDNN {library().version}. A ratio is onednn's time over cpu's.")
    except nf.NetfoldError as error:
        sys.exit(str(error))

    rows, layer_rows, ratios = [], [], defaultdict(list)
    for name in arguments.models:
        print(f"Timing {name}", file=sys.stderr)
        path, feeds = zoo.SUITE[name].path(), zoo.SUITE[name].feeds()
        graph, expected = nf.load(path, shapes=shapes_of(feeds)), open_onnxruntime(path, optimise=False).run(feeds)
        cells = []
        for threads in arguments.threads:
            programs = {target: nf.compile(graph, target, threads=threads) for target in TARGETS}
            for target, program in programs.items():
                require_right(target, name, program.run(feeds), expected)
            timings = time_in_turns({target: partial(program.run, feeds) for target, program in programs.items()})
            cpu, onednn = (timings[target].score for target in TARGETS)
            ratios[threads].append(onednn / cpu)
            cells += [f"{cpu * 1e3:.1f}", f"{onednn * 1e3:.1f}", f"{onednn / cpu:.2f}"]
            if threads == arguments.threads[0]:
                runs = _profiles(programs, feeds)
        steps, kinds = [step for step, _ in runs["onednn"][0]], compare_layers(runs)
        rows.append([name, f"{sum(bool(step.primitive) for step in steps)} of {len(steps)}", *cells])
        layers = [layer for group in kinds.values() for layer in group] if arguments.all_layers else summary(kinds)
        layer_rows += ([name if layer is layers[0] else "", *layer.cells] for layer in layers)

    columns = [title for n in arguments.threads for title in (f"cpu, {n} (ms)", f"onednn, {n} (ms)", "ratio")]
    means = [cell for n in arguments.threads for cell in ("", "", f"{statistics.geometric_mean(ratios[n]):.2f}")]
    print("\nBy the number of threads:\n")
    print(markdown(["model", "primitives among steps", *columns], [*rows, ["geometric mean", "", *means]]))
    print(f"\nBy source layer, with threads={arguments.threads[0]}:\n")
    print(markdown(["model", "layers", "on onednn", "cpu (ms)", "onednn (ms)", "ratio"], layer_rows))


if __name__ == "__main__":
    main()
