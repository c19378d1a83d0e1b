"""The quantised graph, for any choice of the layers that are narrow."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from netfold import ops
from netfold.ir import Builder, Graph, Node, Value
from netfold.quantization.biases import Bias
from netfold.quantization.layers import Layer
from netfold.quantization.placement import Edge, place
from netfold.quantization.ranges import Grid, Range
from netfold.quantization.settings import Settings
from netfold.quantization.weights import Narrowed, constant


@dataclass(frozen=True)
class Recipe:
    """`ranges` holds every activation that is int8 when all of `weights` are narrow, which covers any fewer."""

    graph: Graph
    settings: Settings
    weights: Mapping[Layer, Narrowed]
    ranges: Mapping[Value, Range]
    biases: Mapping[Layer, Bias] = field(default_factory=dict)

    def grids(self, layers: Collection[Layer]) -> dict[Edge, Grid]:
        if self.settings.mode != "int8":
            return {}
        placement = place(self.graph, layers)
        grids = {}
        for value, sources in placement.sources.items():
            lows, highs = zip(*(self.ranges[source] for source in sources))
            grids[value] = Grid.over(min(lows), max(highs), self.settings.symmetric)
        return {edge: grids[edge[0]] for edge in placement.edges}

    def build(self, layers: Collection[Layer]) -> Graph:
        b, grids = Builder(), self.grids(layers)
        weights = {(layer.node, layer.operand): self.weights[layer] for layer in layers}
        biases = {(bias.node, bias.operand): bias for layer in layers if (bias := self.biases.get(layer))}

        def read(node: Node, operand: int, x: Value) -> Value:
            if changed := weights.get((node, operand)) or biases.get((node, operand)):
                return changed.emit(b)
            if grid := grids.get((node.inputs[operand], node)):
                b.origin = x.node.origin if x.node else x.name
                scale, zero = constant(b, np.array(grid.scale, np.float32)), constant(b, np.array(grid.zero, np.int8))
                return b.emit(ops.Dequantize(), b.emit(ops.Quantize(), x, scale, zero), scale, zero)
            return x

        return rebuilt(self.graph, b, read)


def rebuilt(graph: Graph, b: Builder, read: Callable[[Node, int, Value], Value]) -> Graph:
    """A copy in which a node takes `read(node, number, operand)` for each operand. Inputs that `b` gains come last."""
    copies = {value: value for value in graph.inputs}
    b.guards.update(dict.fromkeys(graph.guards))
    for node in graph.nodes:
        operands = []
        for number, value in enumerate(node.inputs):
            b.origin = node.origin
            operands.append(read(node, number, copies[value]))
        b.nodes.append(Node(node.op, operands, (value.type for value in node.outputs), node.origin))
        copies.update(zip(node.outputs, b.nodes[-1].outputs))
    copy = b.finish({output.name: copies[output.value] for output in graph.outputs}, graph.metadata)
    return replace(copy, inputs=(*graph.inputs, *copy.inputs))
