"""Whole quantized models as TFLite and circle, through the check of `export`."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import netfold as nf
from benchmarks import zoo
from netfold import ops
from tests.ncnn.running import feeds_for, graph_of, random
from tests.tflite_export.running import SUFFIXES

litert = pytest.importorskip("ai_edge_litert.interpreter")
pytest.importorskip("onert")
pytestmark = pytest.mark.full

MODELS = Path(__file__).parents[3] / "shared" / "models"
FILES = ("kws_ref_model", "pretrainedResnet_quant", "vww_96_int8", "mobilenet_v2_quantized_1x3x224x224")


def shared(name):
    if not (MODELS / name).exists():
        pytest.skip(f"{name} is not in the shared models")
    return MODELS / name


def opened(path):
    """The counts of a file's ops, its ends, and its answer to a fixed input."""
    interpreter = litert.Interpreter(str(path))
    counts = Counter(op["op_name"] for op in interpreter._get_ops_details())
    (x,), (y,) = interpreter.get_input_details(), interpreter.get_output_details()
    interpreter.allocate_tensors()
    interpreter.set_tensor(x["index"], np.random.default_rng(0).integers(-128, 128, x["shape"], np.int8))
    interpreter.invoke()
    ends = [(end["dtype"], end["quantization"]) for end in (x, y)]
    return counts, ends, interpreter.get_tensor(y["index"]).tolist()


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("name", FILES)
def test_an_int8_file_comes_back(name, suffix, tmp_path):
    source, path = shared(f"{name}.tflite"), tmp_path / f"m{suffix}"
    report, before = nf.export(source, path), opened(source)
    assert report.check.ok and report.ops_after == before[0]
    assert 0.9 < report.bytes_after / report.bytes_before <= 1
    if suffix == ".tflite":
        assert opened(path) == before
    else:
        assert "int8 FULLY_CONNECTED" in str(report) and "TFLite twin" in str(report)


def residual_network(b, x):
    def conv(x, outputs, taps, groups=1, seed=0):
        kernel = random(outputs, x.shape[1] // groups, taps, taps, seed=seed)
        op = ops.Conv((1, 1), (1, 1), ((taps // 2, taps // 2),) * 2, groups)
        y = b.add(b.emit(op, x, b.constant(kernel / kernel[0].size ** 0.5)), b.constant(random(outputs, 1, 1) / 4))
        return b.emit(ops.Activation("relu"), y)

    x = conv(x, 96, 3)
    return conv(b.add(x, conv(conv(x, 96, 3, 96), 96, 3, seed=1)), 40, 3)


@pytest.mark.parametrize(("suffix", "runtime"), list(zip(SUFFIXES, ("LiteRT", "onert"))))
@pytest.mark.parametrize("mode", ["int8", "int8-weights", "fp16"])
def test_a_small_network(mode, suffix, runtime, tmp_path):
    graph, path = graph_of(residual_network, (1, 3, 9, 8)), tmp_path / f"m{suffix}"
    feeds, whole = feeds_for(graph), nf.export(graph, path, check=False).bytes_after
    report = nf.export(nf.quantize(graph, mode, calibration=[feeds] if mode == "int8" else None), path, feeds=feeds)
    assert report.check.ok and runtime in report.check.subject
    # The last layer's result is not rounded, which no int8 kernel can do.
    in_float = [note.partition(": ")[2] for note in report.notes if "stay in float" in note]
    assert in_float == ["1 CONV_2D"] * (mode == "int8")
    assert report.ops_after["TRANSPOSE"] == 2
    assert report.bytes_after / whole < (0.3 if mode != "fp16" else 0.52 if suffix == ".tflite" else 1.01)


def test_resnet(tmp_path):
    pytest.importorskip("transformers")
    model = zoo.SUITE["resnet50"]
    quantized = nf.quantize(model.path(), "int8", calibration=[model.feeds()])
    report = nf.export(quantized, tmp_path / "m.tflite", feeds=model.feeds())
    layers = {"CONV_2D": 53, "ADD": 16, "MAX_POOL_2D": 1, "MEAN": 1, "FULLY_CONNECTED": 1}
    assert report.ops_after == {**layers, "PAD": 5, "TRANSPOSE": 1, "RESHAPE": 1, "QUANTIZE": 1, "DEQUANTIZE": 2}
    assert report.check.ok and report.bytes_after < 0.26 * model.path().stat().st_size
