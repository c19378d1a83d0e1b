"""The kernel that the cpu target takes for each kind of step."""

from __future__ import annotations

from collections.abc import Sequence

from netfold.ir import Dim, Graph, Op, dtypes
from netfold.lowering.operands import Slots
from netfold.lowering.tails import TailViews
from netfold.lowering.views import View
from netfold.lowering.walk import Lowering
from netfold.ops import Iota, Sizes
from netfold.targets.cpu.anchors import AnchorLowering
from netfold.targets.cpu.bands import chain_products
from netfold.targets.cpu.kernels.loops import CheckIndices, Count, WriteSizes
from netfold.targets.cpu.kernels.reduction import Reduction
from netfold.targets.cpu.steps import StepList


class CpuSteps(StepList):
    def lower(self, graph: Graph) -> None:
        """Adds the steps of a fused graph."""
        Lowering(graph, self).run()
        self.steps = chain_products(self.steps, self.machine)

    def reduce(self, tail: TailViews, axes: tuple[int, ...], order: Sequence[int], label: str) -> None:
        slots = Slots()
        self.add(Reduction.of(tail, axes, order, self.machine.lanes(dtypes.FLOAT32), slots), slots, label)

    def anchor(self, op: Op, operands: Sequence[View], tail: TailViews, label: str) -> None:
        AnchorLowering(self, label).lower(op, operands, tail)

    def check_indices(self, indices: View, result: View, limit: Dim) -> None:
        slots = Slots()
        target, source = (
            slots.operand(view.rearranged((*view.shape, 1), lambda old: (*old, 0))) for view in (result, indices)
        )
        self.add(CheckIndices(target, source, (*indices.shape, 1), limit), slots, "check_indices")

    def source(self, op: Iota | Sizes, result: View) -> None:
        slots = Slots()
        target = slots.operand(result)
        self.add(Count(target, op.length) if isinstance(op, Iota) else WriteSizes(target, op.elements), slots, op.name)
