"""The `ref` target: every op by its NumPy meaning. Everything else is tested against it."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from netfold.ir import Array, Graph, Node, dims
from netfold.ir.interpreter import evaluate_node, interpret
from netfold.ops import Constant
from netfold.runtime.executable import Options, PlanInfo, StepInfo


@dataclass(frozen=True)
class Reference:
    graph: Graph

    def run(self, arrays: Sequence[Array], sizes: Mapping[str, int]) -> list[Array]:
        return [np.array(result, order="C") for result in interpret(self.graph, arrays, sizes)]

    def describe(self, sizes: Mapping[str, int]) -> PlanInfo:
        return PlanInfo(tuple(_step(node, sizes) for node in self.graph.nodes if not isinstance(node.op, Constant)), 0)

    def profile(self, arrays: Sequence[Array], sizes: Mapping[str, int]) -> list[tuple[StepInfo, float]]:
        values = dict(zip(self.graph.parameters, arrays))
        timings = []
        for node in self.graph.nodes:
            start = time.perf_counter()
            values.update(zip(node.outputs, evaluate_node(node, [values[value] for value in node.inputs], sizes)))
            if not isinstance(node.op, Constant):
                timings.append((_step(node, sizes), time.perf_counter() - start))
        return timings


def _step(node: Node, sizes: Mapping[str, int]) -> StepInfo:
    return StepInfo(node.op.label, node.origin, dims.evaluate(node.flops, sizes), native=False)


def build(graph: Graph, options: Options) -> Reference:
    return Reference(graph)
