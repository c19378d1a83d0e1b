"""A lowered graph: kernel calls on views, in order."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

from netfold.codegen.machine import Machine
from netfold.lowering.operands import Slots
from netfold.lowering.steps import KernelCall, Steps
from netfold.lowering.views import View
from netfold.runtime.executable import Options
from netfold.targets.cpu.kernels.kernel import Kernel
from netfold.targets.cpu.kernels.transposition import Transposition

Step: TypeAlias = KernelCall[Kernel]


@dataclass
class CpuSteps(Steps[Kernel]):
    machine: Machine
    options: Options

    def copy(self, source: View, target: View) -> None:
        slots = Slots()
        if 0 not in source.shape and (kernel := Transposition.of(source, target, self.machine.vector_bytes, slots)):
            self.add(kernel, slots, "copy")
        else:
            super().copy(source, target)
