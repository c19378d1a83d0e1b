"""The cpu target's table from op to kernel."""

from __future__ import annotations

from netfold import ops
from netfold.ir import Graph, dtypes
from netfold.lowering.operands import Slots
from netfold.lowering.steps import IndexCheck, Job, KernelTable
from netfold.lowering.walk import Lowering
from netfold.targets.cpu import anchors
from netfold.targets.cpu.bands import chain_products
from netfold.targets.cpu.kernels.cumulative import RunningTotal
from netfold.targets.cpu.kernels.loops import CheckIndices, Count, Map, WriteSizes
from netfold.targets.cpu.kernels.reduction import Reduction
from netfold.targets.cpu.steps import CpuSteps


def add_steps(graph: Graph, steps: CpuSteps) -> CpuSteps:
    """Those of a fused graph."""
    Lowering(graph, steps).run()
    steps.steps = chain_products(steps.steps, steps.machine)
    return steps


def _map(steps: CpuSteps, op: ops.Elementwise, job: Job) -> None:
    slots = Slots()
    steps.add(Map.of(job.epilogue, slots), slots, job.label)


def _reduce(steps: CpuSteps, op: ops.Reduce, job: Job) -> None:
    slots, lanes = Slots(), steps.machine.lanes(dtypes.FLOAT32)
    steps.add(Reduction.of(job.epilogue, op.axes, job.epilogue.order, lanes, slots), slots, job.label)


def _check_indices(steps: CpuSteps, op: IndexCheck, job: Job) -> None:
    slots, views = Slots(), (job.result, *job.operands)
    target, source = (slots.operand(view.rearranged((*view.shape, 1), lambda old: (*old, 0))) for view in views)
    steps.add(CheckIndices(target, source, (*job.result.shape, 1), op.limit), slots, job.label)


def _source(steps: CpuSteps, op: ops.Iota | ops.Sizes, job: Job) -> None:
    slots = Slots()
    target = slots.operand(job.result)
    steps.add(
        Count(target, op.length) if isinstance(op, ops.Iota) else WriteSizes(target, op.elements), slots, job.label
    )


def _cumulative(steps: CpuSteps, op: ops.Cumulative, job: Job) -> None:
    slots = Slots()
    steps.add(RunningTotal.of(op, job.operands[0], job.result, slots), slots, job.label)


KERNELS: KernelTable = {
    ops.Elementwise: _map,
    ops.Reduce: _reduce,
    ops.MatMul: anchors.matmul,
    ops.Conv: anchors.conv,
    ops.ConvTranspose: anchors.conv_transpose,
    ops.Pool: anchors.pool,
    ops.Iota: _source,
    ops.Sizes: _source,
    ops.Cumulative: _cumulative,
    IndexCheck: _check_indices,
}
