"""Small ONNX models for the layers' tests."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

node = helper.make_node


def value(name, shape, kind=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, kind, shape)


def model(nodes, inputs, outputs, **weights):
    stored = [numpy_helper.from_array(array, name) for name, array in weights.items()]
    graph = helper.make_graph(nodes, "a graph", inputs, outputs, stored, doc_string="of the graph")
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def floats(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def affine():
    """Two inputs, an initializer that may be fed, and outputs that are not in order of name."""
    nodes = [node("Add", ["x", "bias"], ["sum"]), node("Neg", ["ids"], ["negated"]), node("Relu", ["x"], ["active"])]
    inputs = [value("x", ["batch", None, 3]), value("bias", [3]), value("ids", [2], TensorProto.INT64)]
    outputs = [value("sum", ["rows", "columns", "z"]), value("negated", [2], TensorProto.INT64), value("active", None)]
    return model(nodes, inputs, outputs, bias=floats(3)).SerializeToString()


def convolution():
    nodes = [node("Conv", ["x", "w"], ["c"], pads=[1] * 4), node("Relu", ["c"], ["y"])]
    ends = [value("x", ["batch", 16, "height", 7])], [value("y", None)]
    return model(nodes, *ends, w=floats(32, 16, 3, 3, seed=1)).SerializeToString()
