"""Real models in the real LiteRT and onert, held to their sources, with the ops that their speed depends on."""

import numpy as np
import pytest

import netfold as nf
from benchmarks import tensorflow_zoo, torch_zoo, zoo
from netfold.exporters import ExportOptions
from netfold.exporters.tflite import write
from netfold.verification.comparison import compare_outputs
from netfold.verification.peers import open_onnxruntime
from tests.tflite_export.running import SUFFIXES, run_file

pytest.importorskip("ai_edge_litert.interpreter")
pytest.importorskip("onert")
pytestmark = pytest.mark.full

TOLERANCE = 1e-3


def held_to(graph, path, all_feeds, all_expected, **options):
    """The counts of the file's ops."""
    written = write(graph, path, ExportOptions(**options))
    for found, expected in zip(run_file(path, written.ports, all_feeds), all_expected, strict=True):
        expected = dict(zip(found, expected, strict=True))
        assert all(array.std() > 0 for array in expected.values())
        assert [str(each) for each in compare_outputs(found, expected, TOLERANCE) if not each.ok] == []
    return written.ops


def test_resnet_from_pytorch(tmp_path):
    torch, model = pytest.importorskip("torch"), torch_zoo.SUITE["resnet50"]
    module = model.module()
    with torch.no_grad():
        expected = module(**model.example_inputs()).logits.numpy()
    graph = nf.load(module, example_inputs=model.example_inputs())
    for suffix in SUFFIXES:
        ops = held_to(graph, tmp_path / f"m{suffix}", [model.feeds()], [[expected]])
        layers = {"CONV_2D": 53, "ADD": 16, "MAX_POOL_2D": 1, "MEAN": 1, "FULLY_CONNECTED": 1}
        assert ops == {**layers, "PAD": 5, "TRANSPOSE": 1, "RESHAPE": 1}


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_yolox_from_onnx(suffix, tmp_path):
    path, feeds = zoo.SUITE["yolox"].path(), zoo.SUITE["yolox"].feeds()
    ops = held_to(nf.load(path), tmp_path / f"m{suffix}", [feeds], [open_onnxruntime(path).run(feeds).values()])
    assert ops["TRANSPOSE"] <= 5 and "BROADCAST_TO" not in ops, ops


def test_minilm_from_onnx_at_any_size(tmp_path):
    path, feeds = zoo.SUITE["minilm"].path(), zoo.SUITE["minilm"].feeds()
    all_feeds = [feeds, {name: np.repeat(array[:, :7], 2, 0) for name, array in feeds.items()}]
    all_feeds[1]["attention_mask"][1, 4:] = 0
    source = open_onnxruntime(path)
    ops = held_to(nf.load(path), tmp_path / "m.tflite", all_feeds, [source.run(each).values() for each in all_feeds])
    assert (ops["FULLY_CONNECTED"], ops["BATCH_MATMUL"], ops["SOFTMAX"], ops["GELU"]) == (36, 12, 6, 6)
    assert ops["TRANSPOSE"] <= 24 and "BROADCAST_TO" not in ops, ops


@pytest.mark.parametrize("form", ["pb", "tflite"])
def test_mobilenet_gains_no_transpose(form, tmp_path):
    pytest.importorskip("tensorflow")
    images = tensorflow_zoo.images("MobileNetV2", 2)
    expected = np.asarray(tensorflow_zoo.network("MobileNetV2")(images))
    graph = nf.load(tensorflow_zoo.model_path("MobileNetV2", form))
    for suffix in SUFFIXES:
        ops = held_to(graph, tmp_path / f"m{suffix}", [{graph.inputs[0].name: images}], [[expected]])
        layers = {"CONV_2D": 35, "DEPTHWISE_CONV_2D": 17, "ADD": 10, "MEAN": 1, "FULLY_CONNECTED": 1}
        assert ops == {**layers, "RESHAPE": 1}
