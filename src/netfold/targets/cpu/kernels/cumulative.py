"""Running sums and products."""

from __future__ import annotations

from dataclasses import dataclass

from netfold.codegen.memory import SCALAR
from netfold.ir import Dim, Shape, dims, dtypes
from netfold.lowering.operands import Operand, Slots, compute_type
from netfold.lowering.views import View, coalesce
from netfold.ops import Cumulative
from netfold.targets.cpu.kernels.kernel import Frame, Kernel


@dataclass(frozen=True)
class RunningTotal(Kernel):
    """A task is one line along the last axis. Floats are carried in float64, so a long line does not drift."""

    op: Cumulative
    shape: Shape
    source: Operand
    result: Operand

    @staticmethod
    def of(op: Cumulative, source: View, result: View, slots: Slots) -> RunningTotal:
        others = [axis for axis in result.order() if axis != op.axis]
        views, _ = coalesce([source, result], [others, [op.axis]])
        return RunningTotal(op, views[0].shape, *map(slots.operand, views))

    @property
    def tasks(self) -> Shape:
        return self.shape[:-1]

    @property
    def work(self) -> Dim:
        return 4 * dims.product(self.shape)

    def generate(self, frame: Frame) -> None:
        dtype, length, is_sum = compute_type(self.result.dtype), frame.size(self.shape[-1]), self.op.kind == "sum"
        carried = dtypes.FLOAT64 if dtype.kind == "f" else dtype
        with frame.each_task(self.tasks) as line:
            total = frame.variable(0 if is_sum else 1, carried)
            with frame.loop(0, length) as index:
                place = [*line, length - 1 - index if self.op.reverse else index]
                before, element = total.get(), frame.load(self.source, place).to(carried)
                total.set(before + element if is_sum else before * element)
                frame.store(self.result, place, -1, SCALAR, (before if self.op.exclusive else total.get()).to(dtype))
