"""Copying a graph node by node, with changes. Passes that are not made of rules are built on this."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from netfold.ir.builder import Builder
from netfold.ir.graph import Graph, Node, Output, Value, schedule
from netfold.ir.interpreter import ControlFlow

# Takes the builder, a node of the old graph and the new operands. It gives the node's new results, or None for a copy.
Change: TypeAlias = Callable[[Any, Node, list[Value]], Value | Sequence[Value] | None]
# Takes the builder and a parameter of the old graph, and gives what stands for it, or None to leave it. An input stays
# one unless this declares another in its place. One with a default goes.
Start: TypeAlias = Callable[[Any, Value], Value | None]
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
    start: Start | None = None,
    finish: Finish | None = None,
    nested: bool = False,
) -> Graph:
    """A copy without dead nodes. With `nested`, the graphs in a node that `change` leaves are rebuilt too.

    Inputs that `change` declares come last.
    """
    b, copies = b or Builder(), {}
    for value in graph.parameters:
        b.origin, declared = value.name, len(b.inputs)
        copies[value] = (start and start(b, value)) or value
        if len(b.inputs) == declared and value not in graph.defaults:
            b.inputs.append(value)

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
        inputs=tuple(b.inputs),
        outputs=tuple(outputs),
        nodes=schedule(b.nodes, (output.value for output in outputs), guards),
        guards=guards,
        defaults={value: array for value, array in graph.defaults.items() if copies[value] is value},
    )


def map_nested(graph: Graph, change: Callable[[Graph], Graph]) -> Graph:
    """`graph` with `change` applied to the graphs that its nodes hold."""

    def enter(b: Builder, node: Node, operands: list[Value]) -> Sequence[Value] | None:
        return b.copy(node, operands, node.op.map_graphs(change)) if isinstance(node.op, ControlFlow) else None

    has_graphs = any(isinstance(node.op, ControlFlow) and node.op.graphs for node in graph.nodes)
    return rebuild(graph, enter) if has_graphs else graph


def extract(nodes: Sequence[Node], results: Sequence[Value], cut: Iterable[Value] = ()) -> tuple[Graph, list[Value]]:
    """The graph of those `nodes` that `results` need, and the values that its inputs stand for.

    Those are `cut`, and then whatever else it reads from outside.
    """
    b, inside = Builder(), set(nodes)
    outside = dict.fromkeys((*cut, *(value for node in nodes for value in node.inputs if value.node not in inside)))
    copies = {value: Value(value.type, name=f"input{place}") for place, value in enumerate(outside)}
    b.inputs += copies.values()
    copy_nodes(b, nodes, copies)
    return b.finish({f"output{place}": copies[value] for place, value in enumerate(results)}), list(outside)
