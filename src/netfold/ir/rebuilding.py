"""Copying a graph node by node, with changes. Passes that are not made of rules are built on this."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from netfold.ir.builder import Builder
from netfold.ir.graph import Graph, Node, Output, Value, schedule
from netfold.ir.interpreter import ControlFlow

# Takes the builder, a node of the old graph and the new operands. It gives the node's new results, or None for a copy.
Change: TypeAlias = Callable[[Any, Node, list[Value]], Value | Sequence[Value] | None]
# Takes the builder, an output of the old graph and its new value, and gives the value that the new graph is to give.
Finish: TypeAlias = Callable[[Any, Output, Value], Value]


def copy_nodes(b: Builder, nodes: Iterable[Node], copies: dict[Value, Value], change: Change | None = None) -> None:
    """Adds `nodes` to `b`. `copies` maps old values to new ones, and gains those that it lacks."""
    for node in nodes:
        b.origin, operands = node.origin, [copies[value] for value in node.inputs]
        results = change(b, node, operands) if change else None
        if results is None:
            results = b.copy(node, operands)
        for old, new in zip(node.outputs, (results,) if isinstance(results, Value) else results):
            copies.setdefault(old, new)


def replay(b: Builder, graph: Graph, arguments: Iterable[Value], change: Change | None = None) -> tuple[Value, ...]:
    """Emits a graph into `b`, on `arguments` in place of its inputs, and gives its outputs. `b` folds as usual."""

    def emit(b: Builder, node: Node, operands: list[Value]) -> Value | Sequence[Value]:
        return (change(b, node, operands) if change else None) or b.emit_all(node.op, *operands)

    copies, origin = dict(zip(graph.inputs, arguments, strict=True)), b.origin
    for guard in graph.guards:
        b.guard(guard)
    copy_nodes(b, graph.nodes, copies, emit)
    b.origin = origin
    return tuple(copies[output.value] for output in graph.outputs)


def rebuild(
    graph: Graph,
    change: Change | None = None,
    b: Builder | None = None,
    *,
    parameters: Mapping[Value, Value] | None = None,
    finish: Finish | None = None,
    nested: bool = False,
) -> Graph:
    """A copy without dead nodes. With `nested`, the graphs in a node that `change` leaves are rebuilt too.

    `parameters` are values of `b` that stand for some of the graph's. The inputs of `b` follow those that are left.
    """
    b, replaced = b or Builder(), parameters or {}
    copies = {value: replaced.get(value, value) for value in graph.parameters}

    def enter(b: Builder, node: Node, operands: list[Value]) -> Value | Sequence[Value] | None:
        results = change(b, node, operands) if change else None
        if results is None and isinstance(node.op, ControlFlow):
            op = node.op.map_graphs(lambda inner: rebuild(inner, change, b.nested(), finish=finish, nested=True))
            return b.copy(node, operands, op)
        return results

    copy_nodes(b, graph.nodes, copies, enter if nested else change)
    outputs = []
    for output in graph.outputs:
        b.origin, value = output.name, copies[output.value]
        outputs.append(Output(output.name, finish(b, output, value) if finish else value))
    guards = tuple(dict.fromkeys((*graph.guards, *b.guards)))
    return replace(
        graph,
        inputs=(*(value for value in graph.inputs if value not in replaced), *b.inputs),
        outputs=tuple(outputs),
        nodes=schedule(b.nodes, (output.value for output in outputs), guards),
        guards=guards,
        defaults={value: array for value, array in graph.defaults.items() if value not in replaced},
    )
