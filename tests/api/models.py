"""Small ONNX models for the tests of the interface."""

import numpy as np
import onnx

WEIGHTS = np.arange(12, dtype=np.float32).reshape(3, 4) / 10


def parse(text, **initializers):
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]> model {text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in initializers.items())
    return model


def dense():
    return parse("(float[n, 3] x) => (float[n, 4] y) { hidden = MatMul(x, w) y = Relu(hidden) }", w=WEIGHTS)


def sum_and_difference():
    return parse("(float[n] a, float[n] b) => (float[n] sum, float[n] gap) { sum = Add(a, b) gap = Sub(a, b) }")


def channel_means():
    """A classifier that answers with the strongest colour."""
    text = "(float[1, 3, 8, 8] image) => (float[1, 3] scores) { scores = ReduceMean<keepdims=0>(image, axes) }"
    return parse(text, axes=np.array([2, 3]))
