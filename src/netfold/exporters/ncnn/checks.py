"""Making ncnn fail at sizes that break what the graph assumed.

A Crop keeps the whole of an input, or nothing where a condition is broken. An empty blob ends ncnn's run with -100.
"""

from __future__ import annotations

from collections.abc import Sequence

from netfold.exporters.assumptions import CHECK_LAYER, breach
from netfold.exporters.ncnn.layer import RENAMING, Formula, Layer
from netfold.ir import Builder, Graph, Guard, Node, Value, dims
from netfold.ir.rebuilding import rebuild

_NO_16_BIT_STORAGE = (31, 7)  # which would garble token ids


def with_checks(layers: Graph, guards: Sequence[Guard]) -> Graph:
    """ncnn runs only what an output needs, so each output gets one of its inputs through the checks."""
    if not guards:
        return layers
    sources: dict[Value, list[Node]] = {}
    for node in layers.nodes:
        entries = [node] if node.op.label == "Input" else [each for x in node.inputs for each in sources.get(x, ())]
        sources.update((value, list(dict.fromkeys(entries))) for value in node.outputs)
    checked: set[Node] = set()
    for output in layers.outputs:
        if checked.isdisjoint(entries := sources.get(output.value, [])):
            checked.update(entries[:1])

    def change(b: Builder, node: Node, operands: list[Value]) -> Value | None:
        if node not in checked:
            return None
        (blob,) = b.copy(node, operands)
        b.origin = CHECK_LAYER
        for guard in guards:
            start = Formula((breach(guard),), "*(0w,{})")
            parameters = ((19, start), (20, "0w"), (21, str(blob.rank - 2)), _NO_16_BIT_STORAGE)
            blob = b.emit(Layer("Crop", parameters, (), (blob.type,)), blob)
        return blob

    return rebuild(layers, change)


def measuring(blob: Value, axis_from_end: int, symbol: dims.Symbol) -> Value:
    """The blob under another type, in which `symbol` is its real size along one axis."""
    shape = list(blob.shape)
    shape[axis_from_end] = dims.symbol(symbol.name)
    types = (blob.type.with_shape(shape),)
    return Node(Layer(RENAMING, (), (), types), [blob], types).output
