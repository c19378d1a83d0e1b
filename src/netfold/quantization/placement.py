"""Decides which activations are int8, who reads them so, and which of them share a scale."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

from netfold import ops
from netfold.ir import Graph, Node, Value
from netfold.quantization.layers import Epilogues, Layer

Edge: TypeAlias = tuple[Value, Node]


@dataclass(frozen=True)
class Placement:
    """On each of `edges` a node reads a value rounded to int8, with parameters that cover the value's `sources`."""

    edges: tuple[Edge, ...] = ()
    sources: Mapping[Value, tuple[Value, ...]] = field(default_factory=dict)


def place(graph: Graph, layers: Iterable[Layer]) -> Placement:
    """An op between layers is int8 if its operands are to be had as int8 and an int8 op reads its result."""
    epilogues = Epilogues(graph)
    products = {layer.node for layer in layers if layer.multiplies}
    available = {value for node in products for value in (node.inputs[0], epilogues.result(node))}
    steps: list[tuple[Node, tuple[Value, ...], Value]] = []
    for node in graph.nodes:
        if node in products:
            steps.append((node, node.inputs[:1], epilogues.result(node)))
        elif (operands := _moved(node) or _combined(node)) and available.issuperset(operands):
            steps.append((node, operands, node.output if _moved(node) else epilogues.result(node)))
            available.add(steps[-1][2])

    readers = graph.readers()
    edges: dict[Edge, None] = {}
    groups: dict[Value, list[Value]] = {}
    copies = set()
    for node, operands, result in reversed(steps):
        if result in groups:  # it is stored as int8 alone, so float ops read that too
            edges.update(dict.fromkeys((result, reader) for reader in readers[result]))
        elif node not in products:
            continue
        for operand in operands:
            edges[operand, node] = None
            groups.setdefault(operand, [operand])
            if _moved(node) and groups[operand] is not groups[result]:
                merged = groups[result] + groups[operand]
                groups.update(dict.fromkeys(merged, merged))
                copies.add(result)
    sources = {value: tuple(each for each in group if each not in copies) for value, group in groups.items()}
    return Placement(tuple(edges), sources)


def _moved(node: Node) -> tuple[Value, ...]:
    """The operands, if the result holds nothing but their elements and zeros."""
    return () if isinstance(node.op, ops.Pad) and node.op.value else tuple(node.selected)


def _combined(node: Node) -> tuple[Value, ...]:
    match node.op:
        case ops.Pointwise(function="add") | ops.Pool(kind="average") | ops.Reduce(kind="mean"):
            return node.inputs
    return ()
