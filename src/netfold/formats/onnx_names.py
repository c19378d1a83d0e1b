"""Names in an ONNX model that are not UTF-8, as exporters write in a legacy code page. protobuf gives those as bytes."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import Any

import onnx

from netfold.formats.onnx import graphs_within


def with_text_names(model: onnx.ModelProto) -> onnx.ModelProto:
    """`model`, or a copy in which each stray byte is spelt as in `\\xff`, so that different names stay different."""
    if not any(isinstance(text, bytes) for _, _, text in _texts(model)):
        return model
    model = copy.deepcopy(model)
    for holder, place, text in _texts(model):
        if isinstance(text, bytes) and isinstance(place, int):
            holder[place] = text.decode(errors="backslashreplace")
        elif isinstance(text, bytes):
            setattr(holder, str(place), text.decode(errors="backslashreplace"))
    return model


def _texts(model: onnx.ModelProto) -> Iterator[tuple[Any, str | int, str | bytes]]:
    """Each name, after the message and field or the list and index that hold it."""
    in_functions = [node for function in model.functions for node in function.node]
    graphs = [model.graph, *graphs_within([*model.graph.node, *in_functions])]
    nodes = [*in_functions, *(node for graph in graphs for node in graph.node)]
    values = [value for graph in graphs for value in (*graph.input, *graph.output, *graph.value_info)]
    tensors = [tensor for graph in graphs for tensor in graph.initializer]
    tensors += [sparse.values for graph in graphs for sparse in graph.sparse_initializer]
    fields: tuple[tuple[Any, tuple[str, ...]], ...] = (
        ([model], ("doc_string", "domain", "producer_name")),
        (model.metadata_props, ("key", "value")),
        ([*model.opset_import, *model.functions], ("domain",)),
        ([*graphs, *values, *tensors, *model.functions], ("name",)),
        (nodes, ("name", "op_type", "domain")),
        ([size for value in values for size in value.type.tensor_type.shape.dim], ("dim_param",)),
    )
    for messages, names in fields:
        yield from ((message, name, getattr(message, name)) for message in messages for name in names)
    lists = [node.input for node in nodes] + [node.output for node in nodes]
    for edges in (*lists, *(edges for function in model.functions for edges in (function.input, function.output))):
        yield from ((edges, index, name) for index, name in enumerate(edges))
