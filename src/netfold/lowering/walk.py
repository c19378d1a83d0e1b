"""From a graph of fused regions and moves to steps. Moves become views, and cost a copy only where strides fail."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from netfold.errors import InputError
from netfold.ir import Dim, Graph, Node, Op, Value, dtypes
from netfold.lowering.epilogues import EpilogueViews
from netfold.lowering.formula import formula_of
from netfold.lowering.placement import Placement, concat_parts, preferred_order, result_order, scratch
from netfold.lowering.regions import Fused
from netfold.lowering.steps import IndexCheck, Job, KernelTable, Steps, entry_for
from netfold.lowering.views import Buffer, View
from netfold.ops import (
    Assume,
    Broadcast,
    Concat,
    Constant,
    Elementwise,
    Gather,
    Reduce,
    Reshape,
    Slice,
    Transpose,
)
from netfold.ops.movement import checked_indices

_MOST_LOOKUPS = 4


class Lowering:
    def __init__(self, graph: Graph, steps: Steps[Any]) -> None:
        self.graph, self.steps, self.placement = graph, steps, Placement(graph)
        self.views = {
            value: View.dense(Buffer("input", value.dtype, value.type.size, index), value.shape)
            for index, value in enumerate(graph.parameters)
        }

    def run(self) -> None:
        for node in self.graph.nodes:
            self.steps.origin = node.origin
            operands = [self.views[value] for value in node.inputs]
            if all(0 in value.shape for value in node.outputs):
                self.views.update((value, scratch(value.dtype, value.shape)) for value in node.outputs)
            elif type(node.op) in _RULES:
                self.views[node.output] = _RULES[type(node.op)](self, node, node.op, *operands)
            else:
                self.primitive(node, operands)
        for output, target in zip(self.graph.outputs, self.placement.outputs):
            self.steps.origin = output.value.node.origin if output.value.node else output.name
            self._move(self.views[output.value], target)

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
        result = scratch(dtypes.INT64, indices.shape)
        self.steps.emit(IndexCheck(limit), Job([indices], EpilogueViews.storing(result), IndexCheck.label))
        return result

    def primitive(self, node: Node, operands: list[View]) -> None:
        """A result that has the shape of the first operand lies in memory as that does."""
        for value in node.outputs:
            order = operands[0].order() if operands and operands[0].shape == value.shape else range(value.rank)
            placed = self.placement.place(value, order) if operands else None
            is_dense = placed and placed.strides == View.dense(placed.buffer, value.shape, order).strides
            self.views[value] = placed if placed and is_dense else scratch(value.dtype, value.shape, order)
        first, *others = (self.views[value] for value in node.outputs)
        self.steps.emit(node.op, Job(operands, EpilogueViews.storing(first), node.op.label, others))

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
        epilogue = EpilogueViews(formula, (result.broadcast(shape), *reads))
        main = anchor or reduction
        job = Job([views[value] for value in anchor.inputs] if anchor else (), epilogue, op.label)
        self.steps.emit(main.op if main else Elementwise(), job)
        return result


def _view_rule(change: Callable[[Any, View], View]) -> Callable[..., View]:
    return lambda lowering, node, op, x: change(op, x)


# Each takes the lowering, the node, its op and the operands' views, and gives the result's view.
_RULES: dict[type[Op], Callable[..., View]] = {
    Constant: lambda lowering, node, op: View.of_array(op.tensor.array),
    Assume: _view_rule(lambda op, x: x.broadcast(op.shape)),
    Broadcast: _view_rule(lambda op, x: x.broadcast(op.shape)),
    Transpose: _view_rule(lambda op, x: x.transpose(op.order)),
    Slice: _view_rule(lambda op, x: x.slice(op.starts, op.shape, op.steps)),
    Reshape: Lowering.reshape,
    Concat: Lowering.concat,
    Gather: Lowering.gather,
    Fused: Lowering.region,
}


def has_kernel(table: KernelTable, node: Node) -> bool:
    return type(node.op) in _RULES or (entry_for(table, node.op) is not None)
