"""The layers whose structure is known only at run time. They are still ONNX, and are spliced in as they are."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import Protocol, runtime_checkable

import onnx
import onnx.inliner
import onnx.version_converter

from netfold.errors import UnsupportedError
from netfold.exporters.onnx.draft import DraftNode
from netfold.exporters.onnx.table import NeedsOpsetError, exports
from netfold.exporters.onnx.writer import Writer
from netfold.formats.onnx import default_opset, graphs_within
from netfold.ir import Op, Tensor, Value
from netfold.ops import Deferred


@runtime_checkable
class Remainder(Protocol):
    """`model` is a serialised ModelProto whose inputs are the node's operands and then the names in `known`."""

    model: Tensor
    known: tuple[tuple[str, Op], ...]


@exports(Deferred)
def splice(w: Writer, op: Deferred, result: Value, *operands: Value) -> list[str] | None:
    if not isinstance(op, Remainder):
        return None
    model = _in_opset(onnx.ModelProto.FromString(op.model.array.tobytes()), w.opset, w.origin)
    _drop_identities(model.graph)
    graph, known = model.graph, [known for _, known in op.known]
    given = [*(w[value] for value in operands), *w.expand(lambda b: tuple(map(b.emit, known)))]
    names = {"": "", **dict(zip((info.name for info in graph.input), given))}
    names |= {tensor.name: w.constant(onnx.numpy_helper.to_array(tensor)) for tensor in graph.initializer}

    def renamed(old: Iterable[str]) -> list[str]:
        return [names[name] if name in names else names.setdefault(name, w.model.names.fresh(name)) for name in old]

    versions = {entry.domain: entry.version for entry in model.opset_import}
    for node in graph.node:
        inside = list(graphs_within([node]))
        layers = [layer for inner in inside for layer in inner.node]
        for layer in (node, *layers):
            layer.input[:], layer.output[:] = renamed(layer.input), renamed(layer.output)
            if layer.domain not in ("", "ai.onnx"):
                w.model.domains[layer.domain] = versions[layer.domain]
        for inner in inside:
            sparse = (tensor.values for tensor in inner.sparse_initializer)
            for named in (*inner.input, *inner.output, *inner.value_info, *inner.initializer, *sparse):
                (named.name,) = renamed([named.name])
        captured = (
            *(name for layer in layers for name in layer.input),
            *(output.name for inner in inside for output in inner.output),
        )
        attributes = {attribute.name: attribute for attribute in node.attribute}
        origin, domain = node.name or node.op_type, "" if node.domain == "ai.onnx" else node.domain
        inputs, outputs = list(node.input), list(node.output)
        w.draft.nodes.append(DraftNode(node.op_type, inputs, outputs, attributes, origin, domain, captured))
    tensors = renamed(output.name for output in graph.output)
    for tensor, output in zip(tensors, graph.output):
        if output.type.tensor_type.HasField("shape"):
            w.model.ranks[tensor] = len(output.type.tensor_type.shape.dim)
    return tensors


def _drop_identities(main: onnx.GraphProto) -> None:
    """Two branches may each define a name, and a branch must produce its own outputs, so those stay."""
    graphs = [main, *graphs_within(main.node)]
    defined = Counter(name for graph in graphs for node in graph.node for name in node.output)
    defined.update(named.name for graph in graphs for named in (*graph.input, *graph.initializer))
    kept = {output.name for graph in graphs[1:] for output in graph.output}
    sources: dict[str, str] = {}
    for graph in graphs:
        copies = []
        for place, node in enumerate(graph.node):
            node.input[:] = [sources.get(name, name) for name in node.input]
            plain = node.op_type == "Identity" and not node.domain and node.output[0] not in kept
            if plain and defined[node.input[0]] == defined[node.output[0]] == 1:
                sources[node.output[0]] = node.input[0]
                copies.append(place)
        for place in reversed(copies):
            del graph.node[place]
    for output in main.output:
        output.name = sources.get(output.name, output.name)


def _in_opset(model: onnx.ModelProto, opset: int, origin: str) -> onnx.ModelProto:
    own, what = default_opset(model) or opset, f"layer {origin!r}, whose structure is known only at run time,"
    try:
        model = onnx.inliner.inline_local_functions(model, convert_version=True) if model.functions else model
        layers = [node for graph in (model.graph, *graphs_within(model.graph.node)) for node in graph.node]
        if all(_version(layer, own) == _version(layer, opset) for layer in layers):
            return model
        if own < opset:
            return onnx.version_converter.convert_version(model, opset)
    except Exception as error:  # ONNX's tools raise whatever their C++ throws
        mend = f"write opset {own}, or a .nf file" if own >= 13 else "write a .nf file"
        raise UnsupportedError(f"{what} cannot go from opset {own} to {opset} ({error}); {mend}") from error
    # The converter's way down checks little, and can change a meaning.
    raise NeedsOpsetError(what, max(_version(layer, own) or 0 for layer in layers))


def _version(node: onnx.NodeProto, opset: int) -> int | None:
    standard = node.domain in ("", "ai.onnx") and onnx.defs.has(node.op_type, opset)
    return onnx.defs.get_schema(node.op_type, opset).since_version if standard else None
