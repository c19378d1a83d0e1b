"""Softmax and layer norm, which the walk over a graph meets whole only on this target."""

from __future__ import annotations

import functools

from netfold.ir import Graph, Node, Value, dims
from netfold.lowering.formula import Formula
from netfold.lowering.placement import scratch
from netfold.lowering.tails import TailViews
from netfold.lowering.views import View
from netfold.lowering.walk import Lowering
from netfold.ops import GraphBuilder, LayerNorm, Softmax
from netfold.targets.onednn.formulas import definition, traced
from netfold.targets.onednn.problems import INFERENCE, LONGEST_SUM, Algorithm, Problem
from netfold.targets.onednn.steps import PrimitiveSteps, ends, is_dense

ROW_OPS = (Softmax, LayerNorm)


@functools.cache
def _undefined_rows(axes: tuple[int, ...], rank: int) -> Formula:
    """A row whose peak is NaN or infinite has NaN for its softmax, where oneDNN may give numbers."""

    def mend(b: GraphBuilder, x: Value, softmax: Value) -> Value:
        peak = b.reduce("max", x, axes)
        return b.add(softmax, b.sub(peak, peak))

    return traced(mend, 2, rank)


class RowLowering(Lowering):
    steps: PrimitiveSteps

    def __init__(self, graph: Graph, steps: PrimitiveSteps) -> None:
        super().__init__(graph, steps)
        self.rules = self.rules | dict.fromkeys(ROW_OPS, RowLowering.rows)

    def rows(self, node: Node, op: Softmax | LayerNorm, x: View) -> View:
        order = x.order()
        result = self.placement.place(node.output, order)
        stored = scratch(x.dtype, x.shape, order) if isinstance(op, Softmax) else result
        problem = self._problem(op, x, stored, order)
        if not (problem and self.steps.attempt(problem, op.label)):
            self.steps.reduce(TailViews(definition(op, x.rank), (result, x)), op.axes, order, op.label)
        elif stored is not result:
            mend = TailViews(_undefined_rows(op.axes, x.rank), (result, x, stored))
            self.steps.reduce(mend, op.axes, order, "undefined_rows")
        return result

    def _problem(self, op: Softmax | LayerNorm, x: View, result: View, order: tuple[int, ...]) -> Problem | None:
        """The axes must be neighbours in memory, and for a layer norm the innermost."""
        moving = [axis for axis in order if x.shape[axis] != 1]
        places = [place for place, axis in enumerate(moving) if axis in op.axes]
        if not places or places[-1] - places[0] >= len(places) or not (is_dense(x, order) and is_dense(result, order)):
            return None
        groups = moving[: places[0]], moving[places[0] : places[-1] + 1], moving[places[-1] + 1 :]
        outer, length, inner = (dims.product(x.shape[axis] for axis in group) for group in groups)
        shape = (outer, length) if inner == 1 else (outer, length, inner)
        source, target = (view.transpose(order).reshape(shape) for view in (x, result))
        if source is None or target is None:
            return None
        limits = ((length, LONGEST_SUM),)
        if isinstance(op, Softmax):
            return Problem("softmax_forward", (INFERENCE, Algorithm.SOFTMAX, *ends(source, target), 1), limits=limits)
        parameters = (INFERENCE, *ends(source, target), None, float(op.epsilon), 0)
        return Problem("layer_normalization_forward", parameters, limits=limits) if inner == 1 else None
