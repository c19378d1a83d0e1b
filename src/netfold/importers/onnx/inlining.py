"""Copying the nodes of a function or a subgraph into the graph that uses it, under names of their own."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, helper

from netfold import limits
from netfold.errors import ModelError
from netfold.importers.onnx import topology
from netfold.importers.onnx.items import Item


@dataclass(frozen=True)
class Expansion:
    """Nodes that take the place of one, and define its outputs. `items` gives other names that they read."""

    nodes: Sequence[NodeProto]
    items: Mapping[str, Item] = field(default_factory=dict)


class Names:
    """Makes names that nothing in `graph` has, at any depth, and counts what is copied under them."""

    def __init__(self, graph: GraphProto) -> None:
        inner = (subgraph for node in graph.node for subgraph in topology.subgraphs(node))
        self._taken = topology.defined_names(graph).union(*map(topology.defined_names, inner))
        self._numbers = itertools.count()
        self._copied = 0
        self._iterations: Counter[str] = Counter()

    def count_copies(self, nodes: int) -> None:
        self._copied += nodes
        limits.NODES.require(self._copied, "expanding its functions and loops")

    def count_iteration(self, result: str) -> None:
        """Each iteration of an unrolled loop leaves a shorter loop, with the same `result`."""
        self._iterations[result] += 1
        limits.PARTS.require(self._iterations[result], "unrolling it")

    def reserve(self, names: Iterable[str]) -> None:
        self._taken.update(names)

    def fresh(self, hint: str) -> str:
        names = (f"{hint.partition('#')[0]}#{number}" for number in self._numbers)
        return next(name for name in names if name not in self._taken)


def graph_nodes(graph: GraphProto) -> list[NodeProto]:
    """What the outputs of a subgraph need, in order, with its initializers as Constant nodes."""
    inputs = {info.name for info in graph.input}
    nodes = [helper.make_node("Constant", [], [tensor.name], value=tensor) for tensor in graph.initializer]
    nodes += [helper.make_node("Constant", [], [one.values.name], sparse_value=one) for one in graph.sparse_initializer]
    nodes = [*(node for node in nodes if node.output[0] not in inputs), *graph.node]
    return topology.needed_nodes(nodes, inputs | topology.free_names(graph), (info.name for info in graph.output))


def inline_graph(graph: GraphProto, inputs: Sequence[str], outputs: Sequence[str], names: Names) -> list[NodeProto]:
    if len(inputs) != len(graph.input) or len(outputs) > len(graph.output):
        raise ModelError(f"its graph {graph.name!r} must take {len(inputs)} values and give {len(outputs)}")
    renamed = {info.name: name for info, name in zip(graph.input, inputs)}
    return _inline(graph_nodes(graph), renamed, zip((info.name for info in graph.output), outputs), names)


def inline_function(
    function: FunctionProto, call: NodeProto, defaults: Iterable[AttributeProto], names: Names
) -> list[NodeProto]:
    """`defaults` stand in for the attributes that `call` lacks."""
    if len(call.input) > len(function.input) or len(call.output) > len(function.output):
        raise ModelError(f"its function takes {len(function.input)} input(s) and gives {len(function.output)}")
    results = [(formal, name) for formal, name in zip(function.output, call.output) if name]
    body = topology.needed_nodes(function.node, set(function.input), (formal for formal, _ in results))
    renamed = dict(itertools.zip_longest(function.input, call.input, fillvalue=""))
    nodes = _inline(body, renamed, results, names)
    attributes = {attribute.name: attribute for attribute in (*defaults, *call.attribute)}
    for node in nodes:
        node.name = f"{topology.origin_of(call)}/{node.name}"
    for node in list(topology.with_nested(nodes)):
        _resolve_references(node, attributes)
    return nodes


def _inline(
    body: Sequence[NodeProto], renamed: dict[str, str], results: Iterable[tuple[str, str]], names: Names
) -> list[NodeProto]:
    """`results` pairs a name inside with the one that it must have outside."""
    names.count_copies(len(body))
    defined = [name for node in body for name in node.output if name]
    computed, aliases = set(defined), []
    for inner, outer in results:
        if outer and inner in computed and inner not in renamed:
            renamed[inner] = outer
        elif outer:
            aliases.append((inner, outer))
    renamed |= {name: names.fresh(name) for name in defined if name not in renamed}
    nodes = [topology.copy_of(node) for node in body]
    for node in nodes:
        _rename(node, renamed, names)
    copies = (helper.make_node("Identity", [renamed.get(inner, inner)], [outer], outer) for inner, outer in aliases)
    return [*nodes, *copies]


def _rename(node: NodeProto, renamed: Mapping[str, str], names: Names) -> None:
    """What its subgraphs define gets new names too, so that it cannot hide a name that is put in."""
    node.name = topology.origin_of(node)
    node.input[:] = [renamed.get(name, name) for name in node.input]
    node.output[:] = [renamed.get(name, name) for name in node.output]
    for graph in topology.own_graphs(node):
        inner = {**renamed, **{name: names.fresh(name) for name in sorted(topology.defined_names(graph))}}
        del graph.value_info[:]
        sparse = (tensor.values for tensor in graph.sparse_initializer)
        for named in (*graph.input, *graph.output, *graph.initializer, *sparse):
            named.name = inner.get(named.name, named.name)
        for child in graph.node:
            _rename(child, inner, names)


def _resolve_references(node: NodeProto, given: Mapping[str, AttributeProto]) -> None:
    for index in reversed(range(len(node.attribute))):
        attribute = node.attribute[index]
        name, reference = attribute.name, attribute.ref_attr_name
        if reference in given:
            attribute.CopyFrom(given[reference])
            attribute.name = name
        elif reference:
            del node.attribute[index]
