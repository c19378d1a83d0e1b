"""From a TensorFlow model to a graph."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from netfold.importers.signature import Shapes, input_shapes
from netfold.importers.tensorflow import topology
from netfold.importers.tensorflow.items import Item, tensor_of
from netfold.importers.tensorflow.tensors import declared_shape, element_type
from netfold.importers.tensorflow.topology import Edge
from netfold.importers.tensorflow.translation import Translation
from netfold.ir import Graph
from netfold.ops import GraphBuilder


def load(source: Path | bytes, shapes: Shapes | None = None, outputs: Sequence[str] | None = None) -> Graph:
    from tensorboard.compat.proto.graph_pb2 import GraphDef

    graph = GraphDef.FromString(source if isinstance(source, bytes) else source.read_bytes())
    nodes, b = topology.by_name(graph.node), GraphBuilder()
    read = {text.lstrip("^").partition(":")[0] for node in graph.node for text in node.input}
    wanted = [Edge.parse(name) for name in outputs or [name for name in nodes if name not in read]]
    fed = {name: node.attr for name, node in nodes.items() if node.op == "Placeholder" or name in (shapes or {})}
    declared = {name: declared_shape(fed[name]["shape"].shape) if "shape" in fed[name] else None for name in fed}
    given: dict[Edge, Item] = {
        Edge(name): b.input(name, element_type(fed[name]["dtype"].type or 1), shape)
        for name, shape in input_shapes(declared, shapes or {}).items()
    }
    library = {function.signature.name: function for function in graph.library.function}
    results = Translation(b, nodes, library).run(given, wanted)
    return b.finish({str(edge): tensor_of(item) for edge, item in zip(wanted, results)})


def input_names(source: Path | bytes) -> list[str]:
    return [value.name for value in load(source).inputs]
