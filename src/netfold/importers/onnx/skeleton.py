"""A model without its weights, which are held beside it as arrays, so that it is cheap to keep and to copy."""

from __future__ import annotations

import math
from collections.abc import Sequence

from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, SparseTensorProto, TensorProto, helper, numpy_helper

from netfold.importers.onnx import nibbles, topology
from netfold.importers.onnx.inlining import Names
from netfold.importers.onnx.tensors import TensorReader
from netfold.ir import Array

FIRST_IR_WITH_DEFAULTS = 4  # earlier files must list every initializer as an input
_LARGEST_KEPT = 256  # elements


def split(
    model: ModelProto, nodes: Sequence[NodeProto], outputs: Sequence[str], tensors: TensorReader
) -> tuple[ModelProto, dict[str, Array]]:
    """`model` with only these nodes and outputs, and the arrays that it reads by name.

    Those are the initializers and the large constants, of subgraphs too. What is left refers to no other file.
    """
    source = model.graph
    skeleton = ModelProto(ir_version=model.ir_version, opset_import=model.opset_import, functions=model.functions)
    skeleton.metadata_props.extend(model.metadata_props)
    graph, names = skeleton.graph, Names(source)
    inputs = [info.name for info in source.input] if model.ir_version >= FIRST_IR_WITH_DEFAULTS else []
    read = {*outputs, *inputs}.union(*map(topology.read_names, nodes))
    nibbles.require_only_dequantized(source, nodes, outputs)
    weights = {name: tensors.read_weight(tensor) for name, tensor in initializers(source).items() if name in read}

    def hoisted(name: str, tensor: TensorProto | SparseTensorProto, origin: str = "") -> NodeProto:
        fresh = names.fresh(name)
        weights[fresh] = tensors.read_weight(tensor)
        return helper.make_node("Identity", [fresh], [name], origin)

    def lightened(node: NodeProto) -> NodeProto:
        if topology.qualified_type(node) == "Constant" and len(node.output) == len(node.attribute) == 1:
            (value,) = node.attribute
            if (
                value.name == "value"
                and math.prod(value.t.dims) > _LARGEST_KEPT
                and value.t.data_type not in nibbles.HOLDERS
            ):
                return hoisted(node.output[0], value.t, topology.origin_of(node))
        if not any(topology.own_graphs(node)):
            return node
        node = topology.copy_of(node)
        for inner in topology.own_graphs(node):
            formals = {info.name for info in inner.input}
            stored = [hoisted(name, tensor) for name, tensor in initializers(inner).items() if name not in formals]
            children = [topology.copy_of(lightened(child)) for child in inner.node]
            for field in ("initializer", "sparse_initializer", "node"):
                inner.ClearField(field)
            inner.node.extend([*stored, *children])
        return node

    graph.node.extend(map(lightened, nodes))
    nibbles.mark_gathers(source, graph.node)
    graph.input.extend(source.input)
    declared = {info.name: info for info in (*source.value_info, *source.output)}
    graph.output.extend(declared.get(name, helper.make_empty_tensor_value_info(name)) for name in outputs)
    for node in topology.with_nested([*graph.node, *(node for body in skeleton.functions for node in body.node)]):
        for attribute in node.attribute:
            _embed(attribute, tensors)
    return skeleton, weights


def initializers(graph: GraphProto) -> dict[str, TensorProto | SparseTensorProto]:
    return {
        **{tensor.name: tensor for tensor in graph.initializer},
        **{sparse.values.name: sparse for sparse in graph.sparse_initializer},
    }


def _embed(attribute: AttributeProto, tensors: TensorReader) -> None:
    for tensor in (attribute.t, *attribute.g.initializer):
        if tensor.data_location == TensorProto.EXTERNAL:
            tensor.CopyFrom(numpy_helper.from_array(tensors.read(tensor), tensor.name))
