"""From a graph to boxes. Branches and loop bodies are drawn in line, above the node that runs them."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence

from netfold import ops
from netfold.ir import Graph, Node, Op, Value
from netfold.ir.interpreter import ControlFlow
from netfold.ir.op import Tensor
from netfold.lowering.regions import Fused
from netfold.ops.constants import unbroadcast
from netfold.page.contents import Box, Kind
from netfold.passes.patterns import is_constant

_LONGEST_ATTRIBUTE = 200


def boxes_of(graph: Graph) -> list[Box]:
    """Each comes after those that it reads."""
    boxes = [Box("input", value.name, "end", str(value.type)) for value in graph.parameters]
    sources = {value: index for index, value in enumerate(graph.parameters)}
    _add_nodes(graph, boxes, sources, nested=False)
    for output in graph.outputs:
        boxes.append(Box("output", output.name, "end", str(output.value.type), _reads([output.value], sources)))
    return boxes


def _add_nodes(graph: Graph, boxes: list[Box], sources: dict[Value, int], nested: bool) -> None:
    for node in graph.nodes:
        if is_constant(node.output):
            continue
        reads = _reads(node.inputs, sources)
        graphs = node.op.graphs if isinstance(node.op, ControlFlow) else ()
        results = []
        for number, inner in enumerate(graphs, 1):
            label = f"branch {number}" if len(graphs) > 1 else f"{node.op.label} body"
            inside = dict.fromkeys(inner.parameters, len(boxes))
            boxes.append(Box(label, node.origin, "control", reads=reads, nested=True, origins=[node.origin]))
            start = len(boxes) - 1
            _add_nodes(inner, boxes, inside, nested=True)
            results += _reads([output.value for output in inner.outputs], inside) or [start]
        sources.update(dict.fromkeys(node.outputs, len(boxes)))
        boxes.append(_box(node, results or reads, nested))


def _reads(values: Sequence[Value], sources: dict[Value, int]) -> list[int]:
    return list(dict.fromkeys(sources[value] for value in values if value in sources))


def _box(node: Node, reads: list[int], nested: bool) -> Box:
    parts = [part for part in node.op.body.nodes if not is_constant(part.output)] if isinstance(node.op, Fused) else []
    main = next((part for part in parts if part.op.takes_epilogue), node)
    return Box(
        node.op.label,
        node.origin,
        _kind(main),
        ", ".join(str(value.type) for value in node.outputs),
        reads,
        [str(unbroadcast(value).type) for value in node.inputs if is_constant(value)],
        list(_attributes(main.op)),
        nested,
        list(dict.fromkeys(part.origin for part in (node, *parts))),
        main.output.dtype.name,
    )


def _kind(node: Node) -> Kind:
    if isinstance(node.op, ControlFlow):
        return "control"
    if node.flops != 0:
        return "product"
    return "move" if isinstance(node.op, ops.Movement) else "arithmetic"


def _attributes(op: Op) -> Iterator[tuple[str, str]]:
    for field in dataclasses.fields(op):
        item = getattr(op, field.name)
        if not isinstance(item, Graph | Tensor) and (text := str(item)) not in (op.label, "()"):
            yield field.name, text[:_LONGEST_ATTRIBUTE] + "…" * (len(text) > _LONGEST_ATTRIBUTE)
