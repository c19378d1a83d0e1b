"""The models of the speed suite on `cpu`, against ONNX Runtime running each node as written."""

import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import netfold as nf
from benchmarks import zoo
from netfold.ir import dims
from netfold.verification.comparison import compare_outputs
from netfold.verification.peers import open_onnxruntime

pytestmark = pytest.mark.full
TOLERANCE = 1e-4

# Feeds of other sizes than the suite's, for the models that leave sizes free.
OTHER_FEEDS = {
    "ocr-det": lambda random: {"x": np.concatenate([zoo.scanned_page(random, 192, 352) for _ in range(2)])},
    "ocr-rec": lambda random: {"x": random.standard_normal((3, 3, 48, 173), np.float32)},
    "minilm": lambda random: {
        "input_ids": random.integers(1000, 30000, (3, 19)),
        "attention_mask": (np.arange(19) < np.array([[19], [7], [12]])).astype(np.int64),
        "token_type_ids": random.integers(0, 2, (3, 19)),
    },
    "magika": lambda random: {"bytes": random.integers(0, 256, (3, 2048), np.int32)},
}


def models(names):
    """The tests of one model share a worker, so that it is fetched once."""
    return [pytest.param(zoo.SUITE[name], id=name, marks=pytest.mark.xdist_group(name)) for name in names]


def check(program, oracle, feeds):
    expected, actual = oracle.run(feeds), program.run(feeds)
    assert list(actual) == list(expected)
    assert [str(result) for result in compare_outputs(actual, expected, TOLERANCE) if not result.ok] == []
    steps = program.describe(feeds).steps
    assert steps
    assert [step for step in steps if not step.native] == []


@pytest.mark.rotates(one_in=4)
@pytest.mark.parametrize("model", models(zoo.SUITE))
def test_the_comparison_can_fail(model):
    """Each output varies from element to element and with the input, by more than the tolerance."""
    oracle = open_onnxruntime(model.path(), optimise=False)
    first, second = oracle.run(model.feeds(0)), oracle.run(model.feeds(1))
    assert not any(result.ok for result in compare_outputs(second, first, 10 * TOLERANCE))
    for output in first.values():
        assert np.isfinite(output).all()
        assert np.ptp(output) > 0.1 * np.abs(output).max()


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("model", models(zoo.SUITE))
def test_fixed_sizes(model, threads):
    shapes = {name: array.shape for name, array in model.feeds().items()}
    program = nf.compile(model.path(), "cpu", threads=threads, shapes=shapes)
    oracle = open_onnxruntime(model.path(), optimise=False)
    for seed in (0, 1):
        check(program, oracle, model.feeds(seed))


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("model", models(OTHER_FEEDS))
def test_dynamic_sizes(model, threads):
    program = nf.compile(model.path(), "cpu", threads=threads)
    assert all(dims.static(value.shape) is None for value in program.inputs)
    oracle = open_onnxruntime(model.path(), optimise=False)
    for feeds in (model.feeds(0), OTHER_FEEDS[model.name](np.random.default_rng(0)), model.feeds(1)):
        check(program, oracle, feeds)


@pytest.mark.xdist_group("resnet50")
def test_the_command_calls_a_cat_a_cat(tmp_path):
    from skimage import data

    image, labels = tmp_path / "chelsea.png", tmp_path / "labels.txt"
    Image.fromarray(data.chelsea()).save(image)
    labels.write_text("\n".join(zoo.imagenet_labels()), encoding="utf-8")
    command = [sys.executable, "-m", "netfold", "run", zoo.SUITE["resnet50"].path(), image, "--labels", labels]
    options = ["--mean", "0.485,0.456,0.406", "--std", "0.229,0.224,0.225", "--top", "1", "--json"]
    done = subprocess.run([*command, *options], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    ((guess,),) = json.loads(done.stdout)["classes"]["samples"]
    assert guess["label"] in {"tabby, tabby cat", "tiger cat", "Egyptian cat"}
