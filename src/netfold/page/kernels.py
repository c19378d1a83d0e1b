"""Times a program's steps, and finds the boxes that each computes."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from netfold.ir import Array, format_shape
from netfold.page.contents import Box, Kernel, Run
from netfold.runtime.executable import StepInfo
from netfold.runtime.program import Program
from netfold.system.processor import usable_cores
from netfold.verification.timing import FEWEST_ROUNDS, Timing


def measure(program: Program, feeds: Mapping[str, Array], boxes: Sequence[Box]) -> Run:
    """Equal steps, as in the iterations of a loop, are one kernel. Its time is the lower quartile of several runs."""
    plan, peak = program.describe(feeds), _peak(program)
    calls = Counter(plan.steps)
    totals = [_totals(program.profile(feeds)) for _ in range(FEWEST_ROUNDS)]
    peak = max(peak, _peak(program))  # before and after, since noise only ever lowers it
    finder, kernels = _Finder(boxes), []
    for step, count in calls.items():
        seconds, flops = Timing(tuple(total.get(step, 0) for total in totals)).score, step.flops * count
        served = finder.boxes_of(step)
        unrated = _why_unrated(step, [boxes[index] for index in served], program.target)
        share = flops / seconds / peak if peak and seconds and not unrated else None
        kernels.append(Kernel(step.kernel, step.origin, served, step.runs_as, count, seconds, flops, share, unrated))
    numbers = {step: number for number, step in enumerate(calls)}
    inputs = [f"{name} {format_shape(array.shape)}" for name, array in feeds.items()]
    return Run(kernels, [numbers[step] for step in plan.steps], plan.arena_bytes, plan.buffers, peak or None, inputs)


def _totals(timings: Sequence[tuple[StepInfo, float]]) -> dict[StepInfo, float]:
    totals: defaultdict[StepInfo, float] = defaultdict(float)
    for step, seconds in timings:
        totals[step] += seconds
    return totals


def _peak(program: Program) -> float:
    """In FLOP/s, or 0 where the processor's peak says nothing."""
    if program.target not in ("cpu", "onednn"):
        return 0
    from netfold.targets.cpu.peak import fma_peak

    return fma_peak() * 1e9 * min(program.options.threads, usable_cores())


def _why_unrated(step: StepInfo, boxes: Sequence[Box], target: str) -> str:
    """The peak is that of the processor's float32 multiply-adds, so it judges only kernels that are made of those."""
    if not step.native:
        return "it runs in NumPy"
    if target == "gpu":
        return "the device's peak is not measured"
    if not step.flops:
        return "it has no matmul or convolution"
    if "wino" in step.kernel or "wino" in step.primitive:
        return "Winograd does fewer multiplications than are counted"
    if {box.computes_in for box in boxes if box.kind == "product"} != {"float32"}:
        return "it is not known to multiply in float32"
    return ""


class _Finder:
    """A step names only a source layer, which may have left several nodes. Its label tells them apart."""

    def __init__(self, boxes: Sequence[Box]) -> None:
        self.boxes = boxes
        self.by_origin: defaultdict[str, list[int]] = defaultdict(list)
        self.readers: defaultdict[int, list[int]] = defaultdict(list)
        for index, box in enumerate(boxes):
            if box.kind != "control":
                self.by_origin[box.name].append(index)
            for source in box.reads:
                self.readers[source].append(index)

    def boxes_of(self, step: StepInfo) -> list[int]:
        label, _, chained = step.kernel.partition(", ")  # a pipeline of two products has both labels
        own = self.by_origin[step.origin]
        own = [index for index in own if self.boxes[index].kind != "end"] or own
        kind = "product" if step.flops else "move"
        found = [index for index in own if self.boxes[index].label == label]
        found = found or [index for index in own if self.boxes[index].kind == kind] or own
        return found + [later for index in found if chained for later in self._followers(index, chained)]

    def _followers(self, index: int, label: str) -> list[int]:
        found, pending = [], list(self.readers[index])
        while pending:
            box = self.boxes[reader := pending.pop()]
            if box.label == label:
                found.append(reader)
            elif box.kind == "move":
                pending += self.readers[reader]
        return found
