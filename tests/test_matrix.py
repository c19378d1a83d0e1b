"""One small convolutional network, from each source to each format, in that format's real runtime."""

from pathlib import Path

import numpy as np
import pytest

import netfold as nf
from netfold.verification.comparison import compare
from netfold.verification.oracles import choose_oracle

torch = pytest.importorskip("torch")
tf = pytest.importorskip("tensorflow")
pytestmark = [pytest.mark.full, pytest.mark.xdist_group("matrix")]

SOURCES = {"ONNX": "ONNX Runtime", "PyTorch": "PyTorch", "TensorFlow": "TensorFlow", "TFLite": "LiteRT"}
FORMATS = {".param": "ncnn", ".tflite": "LiteRT", ".circle": "onert", ".onnx": "ONNX Runtime", ".nf": "ref"}

_random = np.random.default_rng(0)
STEM, DEPTHWISE, POINTWISE, DENSE, BIAS = (
    _random.standard_normal(shape, np.float32) / 3 for shape in ((3, 3, 3, 8), (3, 3, 8, 1), (1, 1, 8, 8), (8, 5), (8,))
)
IMAGE = _random.standard_normal((1, 3, 18, 14), np.float32)


class Network(torch.nn.Module):
    def forward(self, x):
        F = torch.nn.functional
        stem, pointwise = (torch.tensor(weights).permute(3, 2, 0, 1) for weights in (STEM, POINTWISE))
        x = F.relu(F.conv2d(F.pad(x, (0, 1, 0, 1)), stem, torch.tensor(BIAS), stride=2))
        y = F.relu6(F.conv2d(x, torch.tensor(DEPTHWISE).permute(2, 3, 0, 1), padding=1, groups=8))
        x = F.max_pool2d(x + F.conv2d(y, pointwise), 2)
        return (x.mean((2, 3)) @ torch.tensor(DENSE)).softmax(1)


def in_tensorflow(x):
    x = tf.nn.relu(tf.nn.bias_add(tf.nn.conv2d(x, STEM, 2, "SAME"), BIAS))
    y = tf.nn.relu6(tf.nn.depthwise_conv2d(x, DEPTHWISE, (1, 1, 1, 1), "SAME"))
    x = tf.nn.max_pool2d(x + tf.nn.conv2d(y, POINTWISE, 1, "SAME"), 2, 2, "VALID")
    return tf.nn.softmax(tf.reduce_mean(x, (1, 2)) @ DENSE)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, example = tmp_path_factory.mktemp("sources"), (torch.tensor(IMAGE),)
    exported = torch.export.export(Network().eval(), example)
    torch.export.save(exported, folder / "PyTorch.pt2")
    torch.onnx.export(exported, f=folder / "ONNX.onnx", external_data=False, verbose=False)
    traced = tf.function(in_tensorflow).get_concrete_function(tf.TensorSpec((1, 18, 14, 3), name="x"))
    (folder / "TensorFlow.pb").write_bytes(traced.graph.as_graph_def().SerializeToString())
    (folder / "TFLite.tflite").write_bytes(tf.lite.TFLiteConverter.from_concrete_functions([traced]).convert())
    return {path.stem: path for path in folder.iterdir()}


def feeds_for(graph):
    (image,) = graph.inputs
    return {image.name: IMAGE if image.shape == IMAGE.shape else IMAGE.transpose(0, 2, 3, 1).copy()}


@pytest.mark.parametrize("source", SOURCES)
def test_the_sources_are_one_network(source, files):
    graph, expected = nf.load(files[source]), Network()(torch.tensor(IMAGE)).numpy()
    assert expected.std() > 0.05 and expected.max() < 0.95
    for run in (choose_oracle(graph, files[source]).peer.run, nf.compile(graph).run):
        assert compare(*run(feeds_for(graph)).values(), expected).ok


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize("source", SOURCES)
def test_every_source_reaches_every_format(source, suffix, files, tmp_path):
    feeds = feeds_for(nf.load(files[source]))
    check = nf.export(files[source], tmp_path / f"network{suffix}", feeds=feeds, tolerance=1e-4).check
    assert check.ok and not check.notes
    assert FORMATS[suffix] in check.subject and f"the source in {SOURCES[source]}" in check.oracle.replace("eager ", "")


def test_the_manual_shows_the_matrix():
    lines = (Path(__file__).parents[1] / "docs" / "converting.md").read_text(encoding="utf-8").splitlines()
    for source, runtime in SOURCES.items():
        assert f"| {source} | {runtime} |" + " yes |" * len(FORMATS) in lines
