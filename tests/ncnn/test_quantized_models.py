"""Whole quantized models in the real ncnn, held to `convert`'s own check."""

from pathlib import Path

import numpy as np
import pytest

import netfold as nf
from benchmarks import zoo
from netfold import ops
from tests.ncnn.quantizing import scale_terms
from tests.ncnn.running import exported, graph_of, random

pytest.importorskip("ncnn")
pytestmark = pytest.mark.full

MODELS = Path(__file__).parents[3] / "shared" / "models"
needs_models = pytest.mark.skipif(not MODELS.exists(), reason="the shared models are not beside this checkout")
SHAPE = 1, 3, 20, 24


def network(b, x):
    def conv(x, outputs, size, activation=None, groups=1):
        kernel = random(outputs, x.shape[1] // groups, size, size)
        op = ops.Conv((1, 1), (1, 1), ((size // 2, size // 2),) * 2, groups)
        y = b.emit(op, x, b.constant(kernel / np.float32(np.sqrt(kernel[0].size))))
        y = b.add(y, b.constant(random(outputs, 1, 1) / 4))
        return b.emit(activation, y) if activation else y

    relu, relu6 = ops.Activation("relu"), ops.Activation("clip", (0.0, 6.0))
    stem = conv(x, 32, 3, relu)
    block = conv(conv(conv(stem, 96, 1, relu6), 96, 3, ops.Activation("hard_swish"), groups=96), 32, 1)
    joined = b.concat([b.add(stem, block), conv(stem, 48, 3, relu)], 1)
    features = b.reshape(b.slice(conv(joined, 64, 3, relu), (0, 0, 5, 5), (1, 64, 2, 2)), (1, 256))
    return b.add(b.emit(ops.MatMul(), features, b.constant(random(256, 50) / 16)), b.constant(random(50)))


def distance(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("symmetric", [False, True])
def test_a_small_network_stays_near_float(symmetric, tmp_path):
    graph, samples = graph_of(network, SHAPE), [{"x0": random(*SHAPE, seed=seed)} for seed in range(8)]
    small = nf.quantize(graph, "int8", calibration=samples, symmetric=symmetric)
    report = nf.export(small, tmp_path / "model.param", feeds=samples[0])
    assert report.check.ok and any("--symmetric" in note for note in report.notes) != symmetric
    assert sorted(term > 100 for term in scale_terms(tmp_path) if term) == [False] * 5 + [True] * 2
    run, exact, rounded = exported(small, tmp_path)[1], nf.compile(graph, "ref").run, nf.compile(small, "ref").run
    ours, theirs = (np.mean([distance(f(x)["y0"], exact(x)["y0"]) for x in samples]) for f in (run, rounded))
    assert ours < (1.1 if symmetric else 2) * theirs < 0.1


@pytest.mark.parametrize(("mode", "share"), [("int8-weights", 0.33), ("fp16", 0.52)])
def test_narrow_weights_keep_their_answers(mode, share, tmp_path):
    graph = graph_of(network, SHAPE)
    whole = nf.export(graph, tmp_path / "float.param").bytes_after
    report = nf.export(nf.quantize(graph, mode), tmp_path / "model.param", tolerance=1e-4)
    assert report.check.ok and report.bytes_after < share * whole


def test_resnet50_is_a_quarter_of_the_size(tmp_path):
    path, feeds = zoo.SUITE["resnet50"].path(), zoo.SUITE["resnet50"].feeds()
    shapes = {name: array.shape for name, array in feeds.items()}
    small = nf.quantize(path, "int8", calibration=[feeds], symmetric=True, shapes=shapes)
    report = nf.export(small, tmp_path / "model.param", feeds=feeds)
    assert report.check.ok and report.bytes_after < 0.26 * path.stat().st_size
    terms = scale_terms(tmp_path)
    assert len(terms) == 54 and all(terms) and sum(term > 100 for term in terms) >= 32


@needs_models
@pytest.mark.parametrize("name", ["kws_ref_model", "vww_96_int8", "mobilenet_v2_quantized_1x3x224x224"])
def test_an_int8_tflite_file(name, tmp_path):
    report = nf.export(MODELS / f"{name}.tflite", tmp_path / "model.param")
    assert report.check.ok and report.bytes_after < report.bytes_before
    assert all(scale_terms(tmp_path)) and "Padding" not in report.ops_after
    assert any("--symmetric" in note for note in report.notes)
