"""Changes to an ONNX model that make ONNX Runtime a fair oracle for it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx
from onnx import TensorProto, helper

from netfold.formats.onnx import graphs_within, with_text_names
from netfold.ir import Dim

# The places of the activations' zero point, of the weights, and of their zero point.
INTEGER_PRODUCTS = {
    **dict.fromkeys(("QLinearConv", "QLinearMatMul", "QGemm"), (2, 3, 5)),
    **dict.fromkeys(("MatMulInteger", "ConvInteger"), (2, 1, 3)),
    "MatMulIntegerToFloat": (4, 1, 5),
    "DynamicQuantizeMatMul": (0, 1, 3),
}


def edited(
    source: Any, shapes: Mapping[str, Sequence[Dim]] | None, outputs: Sequence[str] | None, precise: bool
) -> bytes:
    """The model with another interface, and without the inner shapes that the old one implied."""
    data = source.read_bytes() if isinstance(source, Path) else source
    model = with_text_names(onnx.ModelProto.FromString(data if isinstance(data, bytes) else data.SerializeToString()))
    graph = model.graph
    if precise:
        _make_precise([graph, *graphs_within(graph.node)])
    for value in graph.input:
        if shapes and value.name in shapes:
            shape = [size if isinstance(size, int) else str(size) for size in shapes[value.name]]
            value.type.CopyFrom(helper.make_tensor_type_proto(value.type.tensor_type.elem_type, shape))
    if shapes or outputs:
        names = outputs or [output.name for output in graph.output]
        del graph.value_info[:], graph.output[:]
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    return bytes(model.SerializeToString())


def _make_precise(graphs: Sequence[onnx.GraphProto]) -> None:
    """MatMulNBits may not round its activations. Without VNNI, uint8 times int8 saturates, so both become uint8."""
    signed = {tensor.name for graph in graphs for tensor in graph.initializer if tensor.data_type == TensorProto.INT8}
    for number, graph in enumerate(graphs):
        for place, node in reversed(list(enumerate(graph.node))):
            for attribute in node.attribute:
                if (node.op_type, attribute.name) == ("MatMulNBits", "accuracy_level"):
                    attribute.i = 0
            if node.op_type not in INTEGER_PRODUCTS:
                continue
            activations, weights, zero = INTEGER_PRODUCTS[node.op_type]
            if node.input[weights] in signed and signed.isdisjoint(node.input[activations : activations + 1]):
                node.input.extend([""] * (zero + 1 - len(node.input)))
                for at in (weights, zero):
                    steps = _unsigned(node.input[at], f"netfold:{number}:{place}:{at}")
                    node.input[at] = steps[-1].output[0]
                    for step in reversed(steps):
                        graph.node.insert(place, step)


def _unsigned(name: str, new: str) -> list[onnx.NodeProto]:
    """128 more than the int8 tensor `name`, which is 0 where it is left out."""
    middle = helper.make_node(
        "Constant", [], [f"{new}:128"], value=helper.make_tensor("", TensorProto.INT32, [], [128])
    )
    steps = [middle]
    if name:
        steps.append(helper.make_node("Cast", [name], [f"{new}:wide"], to=TensorProto.INT32))
        steps.append(helper.make_node("Add", [f"{new}:wide", f"{new}:128"], [f"{new}:sum"]))
    return [*steps, helper.make_node("Cast", steps[-1].output, [new], to=TensorProto.UINT8)]
