"""From a graph of fused regions and moves to steps. Moves become views, and cost a copy only where strides fail."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from netfold.errors import InputError
from netfold.ir import Dim, Graph, Node, Op, Value, dtypes
from netfold.lowering.formula import formula_of
from netfold.lowering.placement import Placement, concat_parts, preferred_order, result_order, scratch
from netfold.lowering.regions import Fused
from netfold.lowering.steps import Steps
from netfold.lowering.tails import TailViews
from netfold.lowering.views import Buffer, View
from netfold.ops import Assume, Broadcast, Concat, Constant, Gather, Iota, Reduce, Reshape, Sizes, Slice, Transpose
from netfold.ops.movement import checked_indices

_MOST_LOOKUPS = 4


class Lowering:
    def __init__(self, graph: Graph, steps: Steps) -> None:
        self.graph, self.steps, self.placement = graph, steps, Placement(graph)
        self.rules = RULES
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
                self.views[node.output] = self.rules[type(node.op)](self, node, node.op, *operands)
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
        self.steps.check_indices(indices, result, limit)
        return result

    def source(self, node: Node, op: Iota | Sizes) -> View:
        result = scratch(node.output.dtype, node.output.shape)
        self.steps.source(op, result)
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
            self.steps.anchor(anchor.op, [views[value] for value in anchor.inputs], tail, op.label)
        elif reduction:
            assert isinstance(reduction.op, Reduce)
            self.steps.reduce(tail, reduction.op.axes, order, op.label)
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


def has_kernel(node: Node) -> bool:
    return type(node.op) in RULES
