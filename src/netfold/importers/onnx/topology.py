"""Which nodes of an ONNX graph are needed, and in what order. Nothing here recurses."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from graphlib import CycleError, TopologicalSorter
from heapq import heappop, heappush

from onnx import GraphProto, NodeProto

from netfold.errors import ModelError


def domain_of(name: str) -> str:
    return "" if name == "ai.onnx" else name


def qualified_type(node: NodeProto) -> str:
    return f"{node.domain}.{node.op_type}" if domain_of(node.domain) else node.op_type


def origin_of(node: NodeProto) -> str:
    return node.name or f"{node.op_type} {next(iter(node.output), '')}"


def given_names(graph: GraphProto) -> set[str]:
    """The names of the inputs and initializers."""
    tensors = (*graph.initializer, *(sparse.values for sparse in graph.sparse_initializer))
    return {info.name for info in graph.input} | {tensor.name for tensor in tensors}


def defined_names(graph: GraphProto) -> set[str]:
    return given_names(graph) | {name for node in graph.node for name in node.output if name}


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    """The graphs in the attributes of `node`, at any depth."""
    pending = [node]
    while pending:
        for attribute in pending.pop().attribute:
            for graph in (attribute.g,) if attribute.HasField("g") else attribute.graphs:
                yield graph
                pending.extend(graph.node)


def read_names(node: NodeProto) -> set[str]:
    """The inputs of `node`, and what its subgraphs take from outside."""
    read, inner = set(node.input), {""}
    for graph in subgraphs(node):
        read |= {name for child in graph.node for name in child.input} | {output.name for output in graph.output}
        inner |= defined_names(graph)
    return (read - inner | set(node.input)) - {""}


def needed_nodes(graph: GraphProto, outputs: Iterable[str]) -> list[NodeProto]:
    """The nodes that `outputs` depend on, each after what it reads, and otherwise in the file's order."""
    nodes, given = list(graph.node), given_names(graph)
    producers: dict[str, int] = {}
    for index, node in enumerate(nodes):
        for name in filter(None, node.output):
            if name in producers or name in given:
                raise ModelError(f"layer {origin_of(node)!r} defines {name!r}, which is already defined")
            producers[name] = index

    def producers_of(names: Iterable[str], reader: str) -> set[int]:
        computed = set(names) - given
        if missing := sorted(name for name in computed if name not in producers):
            raise ModelError(f"{reader} needs {missing[0]!r}, which nothing defines")
        return {producers[name] for name in computed}

    needs: dict[int, set[int]] = {}
    pending = list(producers_of(outputs, "an output"))
    while pending:
        index = pending.pop()
        if index not in needs:
            needs[index] = producers_of(read_names(nodes[index]), f"layer {origin_of(nodes[index])!r}")
            pending.extend(needs[index])

    sorter = TopologicalSorter(needs)
    try:
        sorter.prepare()
    except CycleError as error:
        raise ModelError(f"layer {origin_of(nodes[error.args[1][0]])!r} depends on its own result") from None
    ordered: list[NodeProto] = []
    ready: list[int] = []
    while sorter.is_active():
        for index in sorter.get_ready():
            heappush(ready, index)
        index = heappop(ready)
        ordered.append(nodes[index])
        sorter.done(index)
    return ordered
