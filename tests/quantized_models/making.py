"""Small float networks, what ONNX Runtime's quantizer makes of them, and what its optimiser makes of a file."""

from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import onnx
import onnxruntime
import pytest

from tests.cases.building import build, f32, op, rand

SHARED = Path(__file__).parents[3] / "shared/models"
INT8_FILES = ("kws_ref_model", "pretrainedResnet_quant", "vww_96_int8", "mobilenet_v2_quantized_1x3x224x224")


def shared_file(name):
    path = SHARED / f"{name}.tflite"
    if not path.exists():
        pytest.skip(f"{path.name} is not beside the repository")
    return path


def _typed(case):
    model = onnx.shape_inference.infer_shapes(case.model)
    for output in model.graph.output:
        output.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    return model


def convolutional():
    nodes = [
        op("Conv", "x w1 b1", "a", pads=(1, 1, 1, 1)),
        op("Relu", "a", "b"),
        op("Conv", "b w2 b2", "c", pads=(1, 1, 1, 1), group=48),
        op("Clip", "c low high", "d"),
        op("Conv", "d w3 b3", "e", pads=(1, 1, 1, 1)),
        op("Add", "e b", "f"),
        op("MaxPool", "f", "g", kernel_shape=(2, 2), strides=(2, 2)),
        op("Sigmoid", "g", "h"),
        op("Mul", "g h", "i"),
        op("LeakyRelu", "g", "j", alpha=0.1),
        op("Concat", "i j", "k", axis=1),
        op("AveragePool", "k", "l", kernel_shape=(2, 2)),
        op("GlobalAveragePool", "l", "m"),
        op("Flatten", "m", "n"),
        op("Gemm", "n w4 b4", "y", transB=1),
    ]
    shapes = {"1": (48, 3, 3, 3), "2": (48, 1, 3, 3), "3": (48, 48, 3, 3), "4": (200, 96)}
    constants = {"low": f32(0), "high": f32(6)}
    for seed, (tag, shape) in enumerate(shapes.items()):
        weights = rand(seed, *shape)
        constants |= {f"w{tag}": weights / f32(weights[0].size ** 0.5), f"b{tag}": rand(seed + 9, shape[0]) / 2}
    return _typed(build(nodes, {"x": rand(0, 1, 3, 10, 12)}, constants, "y"))


def dense():
    nodes = [op("MatMul", "x w1", "a"), op("Add", "a b1", "b"), op("Relu", "b", "c"), op("MatMul", "c w2", "y")]
    constants = {"w1": rand(1, 200, 160) / 14, "b1": rand(2, 160), "w2": rand(3, 160, 90) / 12}
    return _typed(build(nodes, {"x": rand(0, 2, 5, 200)}, constants, "y"))


def samples(model, count=8):
    shape = [size.dim_value for size in model.graph.input[0].type.tensor_type.shape.dim]
    return [{"x": rand(seed, *shape)} for seed in range(count)]


def statically_quantized(model, path, form="QDQ", activations="QInt8", per_channel=True):
    from onnxruntime import quantization

    feeds = iter(samples(model))
    quantization.quantize_static(
        model,
        path,
        SimpleNamespace(get_next=lambda: next(feeds, None)),
        quantization.QuantFormat[form],
        per_channel=per_channel,
        activation_type=quantization.QuantType[activations],
    )
    return path


def op_counts(path):
    return Counter(node.op_type for node in onnx.load(path).graph.node)


def fused_counts(path):
    """The ops that ONNX Runtime really runs."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath, options.log_severity_level = str(path.with_name("fused.onnx")), 3
    onnxruntime.InferenceSession(path, options)
    return op_counts(options.optimized_model_filepath)
