"""Real models in the real ncnn, with the layers that their speed depends on."""

from pathlib import Path

import numpy as np
import pytest

import netfold as nf
from benchmarks import zoo
from netfold.verification.comparison import compare_outputs
from netfold.verification.peers import open_onnxruntime
from tests.ncnn.running import exported

pytest.importorskip("ncnn")
pytestmark = pytest.mark.full

FASTEST_DET = Path(__file__).parents[3] / "shared" / "models" / "FastestDet.onnx"
TOLERANCE = 1e-3
# The most layers besides convolutions and Splits. More would be a lost fusion or a needless move.
OTHER_LAYERS = {"resnet50": 36, "mobilenetv2": 13, "yolox": 116, "ocr-det": 109}


def other_layers(counts):
    return sum(count for kind, count in counts.items() if "onvolution" not in kind and kind != "Split")


@pytest.mark.parametrize("name", OTHER_LAYERS)
def test_a_model_converts(name, tmp_path):
    feeds = zoo.SUITE[name].feeds()
    shapes = {key: array.shape for key, array in feeds.items()}
    report = nf.export(zoo.SUITE[name].path(), tmp_path / "m.param", feeds=feeds, shapes=shapes, tolerance=TOLERANCE)
    assert report.check.ok and "ncnn" in report.check.subject
    assert other_layers(report.ops_after) <= OTHER_LAYERS[name]
    assert report.notes == ()


def test_one_file_detects_text_at_any_size(tmp_path):
    path, draw = zoo.SUITE["ocr-det"].path(), np.random.default_rng(0)
    (written, run), source = exported(nf.load(path), tmp_path), open_onnxruntime(path)
    checks, second_stages_of_means = len(written.guards), written.ops["Reduction"]
    assert other_layers(written.ops) - checks - second_stages_of_means <= OTHER_LAYERS["ocr-det"]
    for pages in ([(96, 224)], [(160, 64)] * 2):
        feeds = {"x": np.concatenate([zoo.scanned_page(draw, *size) for size in pages])}
        assert [str(each) for each in compare_outputs(run(feeds), source.run(feeds), TOLERANCE) if not each.ok] == []


@pytest.mark.skipif(not FASTEST_DET.exists(), reason="the shared models are not beside this checkout")
def test_fastest_det_shuffles_without_reshapes(tmp_path):
    report = nf.export(FASTEST_DET, tmp_path / "m.param", tolerance=TOLERANCE)
    assert report.check.ok
    assert report.ops_after["ShuffleChannel"] == report.ops_after["Slice"] == 13 and "Reshape" not in report.ops_after
