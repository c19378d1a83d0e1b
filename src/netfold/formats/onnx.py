"""What an ONNX model says about itself, beyond the graph that is imported from it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]


@dataclass(frozen=True)
class Summary:
    """`output_sizes` has the name of each size of each ranked output, or "". `data_files` hold external data."""

    opset: int | None = None
    name: str = ""
    documentation: str = ""
    domain: str = ""
    version: int = 0
    output_sizes: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    ops: Mapping[str, int] = field(default_factory=dict)
    data_files: tuple[str, ...] = ()


def summarise(source: Path | bytes | onnx.ModelProto) -> Summary:
    """The summary of something that is no ONNX model is empty."""
    try:
        data = source.read_bytes() if isinstance(source, Path) else source
        model = onnx.ModelProto.FromString(data) if isinstance(data, bytes) else data
    except (OSError, DecodeError):
        return Summary()
    graphs = [model.graph, *graphs_within(model.graph.node)]
    nodes = [node for graph in graphs for node in graph.node]
    in_functions = [node for function in model.functions for node in function.node]
    tensors = [
        *(tensor for graph in (*graphs, *graphs_within(in_functions)) for tensor in graph.initializer),
        *(part for graph in graphs for sparse in graph.sparse_initializer for part in (sparse.values, sparse.indices)),
        *(attribute.t for node in (*nodes, *in_functions) for attribute in node.attribute),
    ]
    locations = (entry.value for tensor in tensors for entry in tensor.external_data if entry.key == "location")
    return Summary(
        opset=default_opset(model),
        name=model.graph.name,
        documentation=model.doc_string,
        domain=model.domain,
        version=model.model_version,
        output_sizes={
            output.name: tuple(size.dim_param for size in output.type.tensor_type.shape.dim)
            for output in model.graph.output
            if output.type.tensor_type.HasField("shape")
        },
        ops=dict(Counter(node.op_type for node in nodes if node.op_type != "Constant").most_common()),
        data_files=tuple(dict.fromkeys(locations)),
    )


def default_opset(model: onnx.ModelProto) -> int | None:
    return next((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), None)


def graphs_within(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.GraphProto]:
    """The graphs in the attributes of `nodes`, at any depth."""
    pending = list(nodes)
    while pending:
        for attribute in pending.pop().attribute:
            for graph in (attribute.g,) if attribute.HasField("g") else attribute.graphs:
                yield graph
                pending.extend(graph.node)
