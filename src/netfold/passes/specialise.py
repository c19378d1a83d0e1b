"""Fixing what a graph leaves open."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection

from netfold.ir import Graph, Node, Output, Tensor
from netfold.ir.graph import schedule
from netfold.ops import Constant


def fix_defaults(graph: Graph, fed: Collection[str] = ()) -> Graph:
    """Makes constants of the inputs that have defaults. Those named in `fed` become ordinary inputs, after the rest."""
    if not graph.defaults:
        return graph
    inputs = (*graph.inputs, *(value for value in graph.defaults if value.name in fed))
    copies = {value: value for value in inputs}
    nodes = []
    for value, array in graph.defaults.items():
        if value not in copies:
            nodes.append(Node(Constant(Tensor(array)), (), [value.type], value.name))
            copies[value] = nodes[-1].output
    for node in graph.nodes:
        types = (value.type for value in node.outputs)
        nodes.append(Node(node.op, (copies[value] for value in node.inputs), types, node.origin))
        copies.update(zip(node.outputs, nodes[-1].outputs))
    outputs = tuple(Output(output.name, copies[output.value]) for output in graph.outputs)
    needed = schedule(nodes, (output.value for output in outputs), graph.guards)
    return dataclasses.replace(graph, inputs=inputs, outputs=outputs, nodes=needed, defaults={})
