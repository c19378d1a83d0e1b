"""A graph whose activations are rounded differently in each run."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from netfold.ir import Array, Graph, Node, Output, Value
from netfold.ir.interpreter import ControlFlow, evaluate_op
from netfold.ops import Dequantize, Quantize
from netfold.ops.constants import constant_array


@dataclass(frozen=True)
class _Dithered(Quantize):
    """Adds up to `reach` steps either way before it rounds. Zero is exact in every scheme, and stays."""

    reach: float = 0.5
    random: np.random.Generator = field(default_factory=np.random.default_rng)

    def evaluate(self, *operands: Array) -> tuple[Array, ...]:
        x, scale, zero = operands
        ones, origin = np.ones(x.shape, np.int8), np.zeros(zero.shape, np.int8)
        (steps,) = evaluate_op(Dequantize(self.axis, self.block_size), (ones, scale, origin))
        noise = (self.random.random(x.shape, np.float32) * 2 - 1) * self.reach * (x != 0)
        moved = np.asarray(x + noise * steps, x.dtype)
        return evaluate_op(Quantize(self.axis, self.block_size), (moved, scale, zero))


def rounds_activation(node: Node) -> bool:
    return isinstance(node.op, Quantize) and constant_array(node.inputs[0]) is None


def disturbed(graph: Graph, reach: float, random: np.random.Generator) -> Graph:
    """Only `ref` can run the result."""
    copies: dict[Value, Value] = {value: value for value in graph.parameters}
    nodes = []
    for node in graph.nodes:
        op = node.op
        if isinstance(op, Quantize) and rounds_activation(node):
            op = _Dithered(op.axis, op.block_size, reach, random)
        elif isinstance(op, ControlFlow):
            op = op.map_graphs(lambda inner: disturbed(inner, reach, random))
        types = (value.type for value in node.outputs)
        nodes.append(Node(op, (copies[value] for value in node.inputs), types, node.origin))
        copies.update(zip(node.outputs, nodes[-1].outputs))
    outputs = tuple(Output(output.name, copies[output.value]) for output in graph.outputs)
    return replace(graph, nodes=tuple(nodes), outputs=outputs)
