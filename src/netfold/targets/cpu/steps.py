"""A lowered graph: kernel calls on views, in order."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from netfold.codegen.machine import Machine
from netfold.ir import Dim
from netfold.lowering.formula import copy_formula
from netfold.lowering.placement import scratch
from netfold.lowering.views import View
from netfold.runtime.executable import Options
from netfold.targets.cpu.kernels.kernel import Kernel, Slots
from netfold.targets.cpu.kernels.loops import Map
from netfold.targets.cpu.kernels.tail import TailViews
from netfold.targets.cpu.kernels.transposition import Transposition


@dataclass(frozen=True)
class Step:
    kernel: Kernel
    views: tuple[View, ...]  # one for each of the kernel's pointers
    label: str
    origin: str
    flops: Dim


@dataclass
class StepList:
    """Set `origin` to the source layer before adding its steps."""

    machine: Machine
    options: Options
    origin: str = ""
    steps: list[Step] = field(default_factory=list)

    def add(self, kernel: Kernel, slots: Slots, label: str, flops: Dim = 0) -> None:
        self.steps.append(Step(kernel, tuple(slots.views), label, self.origin, flops))

    def map(self, tail: TailViews, label: str) -> None:
        if 0 not in tail.shape:
            slots = Slots()
            self.add(Map.of(tail, slots), slots, label)

    def copy(self, source: View, target: View) -> None:
        slots = Slots()
        if 0 not in source.shape and (kernel := Transposition.of(source, target, self.machine.vector_bytes, slots)):
            self.add(kernel, slots, "copy")
            return
        self.map(TailViews(copy_formula(source.dtype), (target, source)), "gather" if source.lookups else "copy")

    def dense_copy(self, source: View, order: Sequence[int] | None = None) -> View:
        """`source` in memory of its own, in `order`. A constant is copied now, and anything else in each run."""
        order = tuple(range(source.rank) if order is None else order)
        array = source.array()
        if array is not None and all(stride != 0 or size == 1 for size, stride in zip(source.shape, source.strides)):
            return View.dense(View.of_array(array.transpose(order).copy()).buffer, source.shape, order)
        target = scratch(source.dtype, source.shape, order)
        self.copy(source, target)
        return target

    def strided(self, source: View) -> View:
        """`source` without lookups."""
        return self.dense_copy(source, source.order()) if source.lookups else source

    def contiguous_along(self, source: View, order: Sequence[int]) -> View:
        """`source` with stride 1 along the last axis of `order`."""
        return source if source.is_contiguous_along(order[-1]) else self.dense_copy(source, order)
