"""A wrong small part fails beside a large right one, and noise near zero does not."""

import numpy as np
import pytest

import netfold as nf
from netfold import exporting, ops
from netfold.ir.rebuilding import rebuild
from netfold.quantization.trials import output_error
from netfold.verification.agreement import HALF_TOLERANCE, compare_results
from netfold.verification.files import DEVICE_TOLERANCE
from netfold.verification.samples import complete_feeds
from tests.cases.building import rand
from tests.verification.heads import HEADS, detector, detector_rows

every_head = pytest.mark.parametrize("head", HEADS, ids=lambda head: head.__name__)
DEVICES = [pytest.param(suffix, marks=pytest.mark.full) for suffix in (".param", ".tflite", ".circle")]


def faults(y, small, random):
    """Each spoils the small part, or one channel of it."""
    one = small & (np.arange(small.size).reshape(small.shape) == random.choice(np.flatnonzero(small)))
    yield np.where(small, y / 2, y)
    yield np.where(small, 0, y)
    yield np.where(small, -y, y)
    if y.size > small.size:
        yield np.where(one, y / 2, y)
        yield np.where(one, np.roll(y, 1, -1 if small.ndim == 2 else -2), y)


@pytest.mark.parametrize("usual", [1e-4, DEVICE_TOLERANCE, HALF_TOLERANCE])
@every_head
def test_planted_faults_are_found(head, usual):
    for seed in range(3):
        graph, small = head(seed)
        feeds = complete_feeds(graph, seed=seed)
        expected = nf.compile(graph, "ref").run(feeds)
        for place, y in enumerate(faults(expected["y"], small, np.random.default_rng(seed))):
            (found,) = compare_results(graph, feeds, {"y": y}, expected, usual=usual)
            assert not found.ok, (seed, place)


@pytest.mark.parametrize("fp16", [False, True])
@pytest.mark.parametrize("suffix", [".onnx", *DEVICES])
@pytest.mark.parametrize("head", [detector, detector_rows], ids=lambda head: head.__name__)
def test_a_right_file_passes_and_one_with_spoilt_scores_does_not(head, suffix, fp16, tmp_path, monkeypatch):
    (graph, small), path, write = head(0), tmp_path / f"m{suffix}", exporting._write
    options = {"fp16": fp16 and suffix != ".circle"}
    assert nf.export(graph, path, **options).verdict == "passed"

    def spoil(b, output, y):
        return b.mul(y, b.constant(np.where(small, 0 if fp16 else 0.5, 1), np.float32))

    spoilt = rebuild(graph, b=ops.GraphBuilder(), finish=spoil)
    monkeypatch.setattr(exporting, "_write", lambda graph, *rest: write(spoilt, *rest))
    with pytest.raises(nf.CompileError, match="failed its check"):
        nf.export(graph, path, **options)


@pytest.mark.parametrize("fp16", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_channels_that_are_nearly_dead_or_cancel_are_no_fault(seed, fp16, tmp_path):
    b, weights = ops.GraphBuilder(), rand(seed, 64, 512)
    x = b.input("x", np.float32, (16, 64))
    feeds = {"x": rand(seed + 9, 16, 64)}
    sums = b.matmul(x, b.constant(weights))
    peaks = (feeds["x"] @ weights).max(0)
    barely = b.emit(ops.Activation("relu"), b.sub(sums, b.constant(peaks * (np.arange(512) % 2), np.float32)))
    twin = b.matmul(b.mul(x, 3), b.constant(weights / np.float32(3)))
    graph = b.finish({"barely": barely, "cancelling": b.concat([sums, b.sub(sums, twin)], 1)})
    assert nf.export(graph, tmp_path / "m.onnx", fp16=fp16, feeds=feeds).verdict == "passed"
    assert nf.verify(graph, feeds=feeds).ok


@pytest.mark.parametrize("tiny", ["all", "one column"])
@pytest.mark.parametrize("suffix", [".nf", ".onnx", *DEVICES[:2]])
def test_weights_that_float16_would_lose_stay_float32(suffix, tiny, tmp_path):
    b, scales = ops.GraphBuilder(), np.full(80, 3e-8 if tiny == "all" else 1, np.float32)
    scales[5] = 3e-8
    y = b.matmul(b.input("x", np.float32, (8, 80)), b.constant(rand(0, 80, 80) * scales))
    assert nf.export(b.finish({"y": y}), tmp_path / f"m{suffix}", fp16=True).error < 1e-5


@every_head
def test_the_error_of_quantization_is_that_of_the_worst_part(head):
    graph, small = head(0)
    program = nf.compile(graph, "ref")
    outputs = [program.run(complete_feeds(graph, seed=seed))["y"] for seed in range(4)]
    assert output_error((np.where(small, y / 2, y), y) for y in outputs) == pytest.approx(0.5)
    assert output_error((y * np.float32(1.01), y) for y in outputs) == pytest.approx(0.01, rel=1e-3)


def test_noise_near_zero_is_no_error_of_quantization():
    for seed in range(20):
        logits, noise = rand(seed, 1, 1000), rand(seed + 99, 1, 1000) / 100
        shares, rough = (np.exp(x) / np.exp(x).sum() for x in (5 * logits + 20 * (np.arange(1000) == 7),) * 2)
        features = np.maximum(rand(seed, 49, 64) - 2.2 * (np.arange(64) % 2), 0)
        assert output_error([(logits + noise, logits)]) < 0.02
        assert output_error([(rough + 1e-6, shares)]) < 0.02
        assert output_error([(features + 0.003 * (features > 0), features)]) < 0.02


def test_max_error_holds_for_the_scores_beside_the_boxes():
    graph, small = detector(0)
    samples = [complete_feeds(graph, seed=seed) for seed in range(8)]
    programs = [nf.compile(each) for each in (graph, nf.quantize(graph, "int8", calibration=samples, max_error=0.01))]
    exact, rough = (np.array([program.run(feeds)["y"][0, small[:, 0]] for feeds in samples]) for program in programs)
    assert np.linalg.norm(rough - exact) <= 0.01 * np.linalg.norm(exact)


def test_a_quantized_head_with_halved_scores_fails():
    graph, small = detector(0)
    feeds = complete_feeds(graph)
    graph = nf.quantize(graph, "int8", calibration=[feeds])
    expected = nf.compile(graph, "ref").run(feeds)
    assert compare_results(graph, feeds, nf.compile(graph).run(feeds), expected)[0].ok
    (found,) = compare_results(graph, feeds, {"y": np.where(small, expected["y"] / 2, expected["y"])}, expected)
    assert "small channels" in found.problem
