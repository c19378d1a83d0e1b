"""The `ref` target: every op by its NumPy meaning. Everything else is tested against it."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from netfold.ir import Array, Graph, dims
from netfold.ir.interpreter import evaluate_node, interpret
from netfold.ops import Constant
from netfold.passes.halves import compute_wide
from netfold.runtime.executable import Options, Profile, StepInfo


@dataclass(frozen=True)
class Reference:
    graph: Graph

    def run(self, arrays: Sequence[Array], sizes: Mapping[str, int]) -> list[Array]:
        return [np.array(result, order="C") for result in interpret(self.graph, arrays, sizes)]

    def profile(self, arrays: Sequence[Array], sizes: Mapping[str, int]) -> Profile:
        values, sizes = dict(zip(self.graph.parameters, arrays)), dict(sizes)
        timings = []
        for node in self.graph.nodes:
            operands, start = [values[value] for value in node.inputs], time.perf_counter()
            values.update(zip(node.outputs, evaluate_node(node, operands, sizes, self.graph.guards)))
            if not isinstance(node.op, Constant):
                step = StepInfo(node.op.label, node.origin, dims.evaluate(node.flops, sizes), native=False)
                timings.append((step, time.perf_counter() - start))
        return Profile([values[output.value] for output in self.graph.outputs], timings)


def build(graph: Graph, options: Options) -> Reference:
    return Reference(compute_wide(graph))
