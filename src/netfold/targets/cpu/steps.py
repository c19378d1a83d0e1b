"""A lowered graph: kernel calls on views, in order."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TypeAlias

from netfold.codegen.machine import Machine
from netfold.ir import Dim
from netfold.lowering.operands import Slots
from netfold.lowering.steps import KernelCall, Steps
from netfold.lowering.tails import TailViews
from netfold.lowering.views import View
from netfold.runtime.executable import Options
from netfold.targets.cpu.kernels.kernel import Kernel
from netfold.targets.cpu.kernels.loops import Map
from netfold.targets.cpu.kernels.transposition import Transposition

Step: TypeAlias = KernelCall[Kernel]


@dataclass
class StepList(Steps):
    """The steps that kernels build on. `CpuSteps` adds the rest."""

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
        super().copy(source, target)
