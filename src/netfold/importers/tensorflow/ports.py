"""Which edges of a graph are its inputs and its outputs."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from netfold.errors import ModelError, OptionError
from netfold.importers.signature import TypedShape, chosen_outputs
from netfold.importers.tensorflow.files import Frozen
from netfold.importers.tensorflow.tensors import declared_shape, element_type
from netfold.importers.tensorflow.topology import Edge, Nodes, control_sources, data_edges, ordered
from netfold.ir import DType, dtypes

PLACEHOLDERS = ("Placeholder", "PlaceholderV2")
VARIABLES = ("Variable", "VariableV2", "VarHandleOp")
_NO_RESULT = re.compile(
    r"NoOp|Assert|Print(V2)?|Switch|ControlTrigger|Placeholder.*|Assign.*|(Resource)?(Sparse)?Apply.*|Save.*|Restore.*"
    r"|MergeV2Checkpoints|.*Summary(V2)?|Variable(V2)?|VarHandleOp|VarIsInitializedOp|IsVariableInitialized"
    r"|MakeIterator|IteratorToStringHandle|Initialize.*|LookupTableImport.*|Queue(Enqueue|Close|Size).*"
    r"|EmptyTensorList|TensorList(Reserve|FromTensor|SetItem)"
)
_GIVES_BOOL = re.compile(r"(Less|Greater|Not|Approximate)?(Equal)?|Logical.*|Is(Nan|Inf|Finite)|All|Any")
_STRING = 7
_LAST_VERSION_WITHOUT_SCALARS = 21  # until then, a placeholder's empty shape meant any shape


def edge_named(name: str, signature: Mapping[str, Edge]) -> Edge:
    return signature.get(name) or signature.get(name.removesuffix(":0")) or Edge.parse(name)


def output_edges(frozen: Frozen, outputs: Sequence[str] | None) -> dict[str, Edge]:
    if outputs is None:
        return dict(frozen.outputs) or {name: Edge(name) for name in _results(frozen.nodes)}
    known = [*frozen.outputs, *frozen.nodes]
    placed = [name for name in outputs if isinstance(name, str) and _is_edge(name, known)]
    names = (name.removesuffix(":0") for name in chosen_outputs(outputs, {*known, *placed}))
    return {name: edge_named(name, frozen.outputs) for name in names}


def _is_edge(name: str, nodes: Collection[str]) -> bool:
    edge = Edge.parse(name)
    return edge.node in nodes and not edge.output


def _results(nodes: Nodes) -> list[str]:
    """What nothing reads, but for savers, initialisers and checks. Where some of it follows from inputs, only that."""
    readers = defaultdict(list)
    for node in nodes.values():
        for edge in data_edges(node):
            readers[edge.node].append(node.name)
    awaited = {name for node in nodes.values() for name in control_sources(node)}
    groups = {name for name, node in nodes.items() if node.op == "NoOp" and name not in awaited}
    awaited = {name for node in nodes.values() if node.name not in groups for name in control_sources(node)}
    results = [name for name in nodes if name not in readers and name not in awaited and _is_result(nodes[name], nodes)]
    pending = [name for name, node in nodes.items() if node.op in PLACEHOLDERS and type_number(node) != _STRING]
    fed = set(pending)
    while pending:
        fresh = set(readers[pending.pop()]) - fed
        fed |= fresh
        pending.extend(fresh)
    results = [name for name in results if name in fed] or [
        name for name in results if type_number(nodes[name]) != _STRING
    ]
    if not results:
        ordered(nodes, nodes, ())  # a cycle would be the reason
        raise ModelError("no node of the graph looks like a result; name the results with --outputs")
    return results


def _is_result(node: Any, nodes: Nodes) -> bool:
    sources = [nodes[edge.node].op for edge in data_edges(node) if edge.node in nodes]
    is_pivot = node.op == "Identity" and sources == ["Switch"]
    gives_nothing = "Tout" in node.attr and node.attr["Tout"].HasField("list") and not node.attr["Tout"].list.type
    return not (_NO_RESULT.fullmatch(node.op) or is_pivot or gives_nothing)


def input_edges(frozen: Frozen, wanted: Iterable[Edge], named: Collection[str]) -> dict[str, Edge]:
    """The placeholders that `wanted` need, and whatever is `named`, in the order of the signature or the file."""
    nodes = frozen.nodes
    chosen = {name: Edge.parse(name) for name in named if name not in frozen.inputs and _is_edge(name, nodes)}
    if frozen.inputs and not chosen:
        return dict(frozen.inputs)
    order = ordered(nodes, (edge.node for edge in wanted), {*frozen.held, *(edge.node for edge in chosen.values())})
    names = {edge: name for name, edge in frozen.inputs.items()}
    chosen |= {names.get(Edge(node.name), node.name): Edge(node.name) for node in order if node.op in PLACEHOLDERS}
    chosen |= {name: edge for name, edge in frozen.inputs.items() if name in named}
    places = {name: place for place, name in enumerate(nodes)}
    return dict(sorted(chosen.items(), key=lambda item: (places[item[1].node], item[1].place)))


def input_sizes(frozen: Frozen, edge: Edge) -> tuple[int | None, ...] | None:
    node = frozen.nodes[edge.node]
    if not node.op.startswith("Placeholder") or "shape" not in node.attr:
        return None
    sizes = declared_shape(node.attr["shape"].shape)
    return None if not sizes and frozen.graph.versions.producer <= _LAST_VERSION_WITHOUT_SCALARS else sizes


def type_number(node: Any, place: int = 0) -> int:
    """The DataType of a result as far as the attributes tell it, and else 0."""
    for name in ("output_types", "component_types", "Tout", "dtype", "DstT", "out_type", "output_type", "Tparams", "T"):
        if name in node.attr:
            listed = node.attr[name].list.type or [node.attr[name].type]
            return int(listed[place]) if place < len(listed) else 0
    return 0


def input_type(node: Any, edge: Edge, shape: object) -> DType:
    if isinstance(shape, TypedShape) and not node.op.startswith("Placeholder"):
        return shape.dtype
    if _GIVES_BOOL.fullmatch(node.op):
        return dtypes.BOOL
    if number := type_number(node, edge.place):
        return element_type(number)
    raise OptionError("the file does not tell its element type; add that to its shape, as in [1,8]f32")
