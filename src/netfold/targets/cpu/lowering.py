"""From a graph of fused regions and moves to steps. Moves become views, and cost a copy only where strides fail."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from netfold.errors import InputError
from netfold.ir import Dim, Graph, Node, Op, Value, dtypes
from netfold.lowering.formula import formula_of
from netfold.lowering.placement import Placement, concat_parts, preferred_order, scratch
from netfold.lowering.regions import Fused
from netfold.lowering.views import Buffer, View
from netfold.ops import Assume, Broadcast, Concat, Constant, Gather, Iota, Reduce, Reshape, Sizes, Slice, Transpose
from netfold.ops.movement import checked_indices
from netfold.targets.cpu.anchors import AnchorLowering, result_order
from netfold.targets.cpu.bands import chain_products
from netfold.targets.cpu.kernels.kernel import Slots
from netfold.targets.cpu.kernels.loops import CheckIndices, Count, WriteSizes
from netfold.targets.cpu.kernels.reduction import Reduction
from netfold.targets.cpu.kernels.tail import TailViews
from netfold.targets.cpu.steps import StepList

_MOST_LOOKUPS = 4


class Lowering:
    def __init__(self, graph: Graph, steps: StepList) -> None:
        self.graph, self.steps, self.placement = graph, steps, Placement(graph)
        self.views = {
            value: View.dense(Buffer("input", value.dtype, value.type.size, index), value.shape)
            for index, value in enumerate(graph.parameters)
        }

    def run(self) -> None:
        for node in self.graph.nodes:
            self.steps.origin = node.origin
            if 0 in node.output.shape:
                self.views[node.output] = scratch(node.output.dtype, node.output.shape)
            else:
                operands = (self.views[value] for value in node.inputs)
                self.views[node.output] = RULES[type(node.op)](self, node, node.op, *operands)
        for output, target in zip(self.graph.outputs, self.placement.outputs):
            self.steps.origin = output.value.node.origin if output.value.node else output.name
            self._move(self.views[output.value], target)
        self.steps.steps = chain_products(self.steps.steps, self.steps.machine)

    def _move(self, source: View, target: View) -> None:
        if source != target:
            self.steps.copy(source, target)

    def reshape(self, node: Node, op: Reshape, x: View) -> View:
        view = x.reshape(op.shape)
        if view is None:
            view = self.placement.place(node.output, range(len(op.shape)))
            if view.reshape(x.shape) is None:
                view = scratch(x.dtype, op.shape)
            self.steps.copy(x, view.reshape(x.shape) or view)
        return view

    def concat(self, node: Node, op: Concat, *parts: View) -> View:
        whole = self.placement.place(node.output, preferred_order(parts))
        for part, target in zip(parts, concat_parts(node, whole)):
            self._move(part, target)
        return whole

    def gather(self, node: Node, op: Gather, x: View, indices: View) -> View:
        if len(x.lookups) >= _MOST_LOOKUPS or any(at.indices.varies_along(op.axis) for at in x.lookups):
            x = self.steps.strided(x)
        return x.gather(self.checked(indices, x.shape[op.axis]), op.axis)

    def checked(self, indices: View, limit: Dim) -> View:
        """int64 indices from 0 to `limit - 1`."""
        array = indices.array()
        if array is not None and isinstance(limit, int):
            try:
                return View.of_array(checked_indices(array, limit))
            except InputError:
                pass  # it is an error only if this runs
        result, slots = scratch(dtypes.INT64, indices.shape), Slots()
        target, source = (
            slots.operand(view.rearranged((*view.shape, 1), lambda old: (*old, 0))) for view in (result, indices)
        )
        self.steps.add(CheckIndices(target, source, (*indices.shape, 1), limit), slots, "check_indices")
        return result

    def source(self, node: Node, op: Iota | Sizes) -> View:
        result, slots = scratch(node.output.dtype, node.output.shape), Slots()
        target = slots.operand(result)
        self.steps.add(
            Count(target, op.length) if isinstance(op, Iota) else WriteSizes(target, op.elements), slots, op.name
        )
        return result

    def region(self, node: Node, op: Fused, *operands: View) -> View:
        views: dict[Value, View] = dict(zip(op.body.inputs, operands))
        formula, loaded = formula_of(op)
        anchor = op.anchor
        reduction = next((inner for inner in op.body.nodes if isinstance(inner.op, Reduce)), None)
        shape = reduction.inputs[0].shape if reduction else node.output.shape
        reads = [views[value].broadcast(shape) for value in loaded]
        if anchor:
            order = result_order(anchor.op, len(shape))
        else:
            order = preferred_order(reads) if reads else tuple(range(len(shape)))
        result = self.placement.place(node.output, order, strict=anchor is not None)
        tail = TailViews(formula, (result.broadcast(shape), *reads))
        if anchor:
            AnchorLowering(self.steps, op.label).lower(anchor.op, [views[value] for value in anchor.inputs], tail)
        elif reduction:
            assert isinstance(reduction.op, Reduce)
            slots, lanes = Slots(), self.steps.machine.lanes(dtypes.FLOAT32)
            self.steps.add(Reduction.of(tail, reduction.op.axes, order, lanes, slots), slots, op.label)
        else:
            self.steps.map(tail, op.label)
        return result


def _view_rule(change: Callable[[Any, View], View]) -> Callable[..., View]:
    return lambda lowering, node, op, x: change(op, x)


# Each takes the lowering, the node, its op and the operands' views, and gives the result's view.
RULES: dict[type[Op], Callable[..., View]] = {
    Constant: lambda lowering, node, op: View.of_array(op.tensor.array),
    Iota: Lowering.source,
    Sizes: Lowering.source,
    Assume: _view_rule(lambda op, x: x.broadcast(op.shape)),
    Broadcast: _view_rule(lambda op, x: x.broadcast(op.shape)),
    Transpose: _view_rule(lambda op, x: x.transpose(op.order)),
    Slice: _view_rule(lambda op, x: x.slice(op.starts, op.shape, op.steps)),
    Reshape: Lowering.reshape,
    Concat: Lowering.concat,
    Gather: Lowering.gather,
    Fused: Lowering.region,
}
