"""Calibration data of every kind, good and bad, and the ranges that come of it."""

import numpy as np
import pytest
from PIL import Image

import netfold as nf
from netfold import ops
from netfold.ir import symbol
from netfold.ops.quant_params import QuantParams
from netfold.quantization.ranges import Observer
from netfold.quantization.samples import Reservoir, Sample
from netfold.quantization.settings import METHODS
from tests.quantization.models import chain, grids, matrices, residual, samples

GRAPH = chain(*matrices(3, 5, 4))
GOOD = samples(GRAPH, 5)
STACK = np.stack([feeds["x"] for feeds in GOOD])


def calibrated(calibration, graph=GRAPH, **keywords):
    return grids(nf.quantize(graph, "int8", calibration=calibration, **keywords))


@pytest.mark.parametrize("method", METHODS)
def test_a_generator_serves_every_method(method):
    assert calibrated(iter(GOOD), method=method) == calibrated(GOOD, method=method) != calibrated(GOOD[:1])


@pytest.mark.parametrize(
    "save",
    [
        lambda path: np.savez(path, x=STACK),
        lambda path: np.savez_compressed(path, np.concatenate(STACK)),
        lambda path: np.savez(path, x=np.asfortranarray(STACK, ">f8")),
    ],
)
def test_an_archive_holds_the_same_samples(save, tmp_path):
    save(tmp_path / "data.npz")
    assert calibrated(tmp_path / "data.npz") == calibrated(GOOD)


def test_a_folder_of_arrays(tmp_path):
    for index, feeds in enumerate(GOOD):
        np.save(tmp_path / f"{index}.npy", feeds["x"])
    assert calibrated(str(tmp_path)) == calibrated(GOOD)


def test_a_folder_of_images(tmp_path):
    for colour in ("white", "black"):
        Image.new("RGB", (20, 30), colour).save(tmp_path / f"{colour}.png")
    (tmp_path / "labels.txt").write_text("no image")
    (tmp_path / "._white.png").write_text("no image")
    scale, _ = calibrated(tmp_path, residual(symbol("batch")))[0]
    assert scale == pytest.approx(((1 - 0.406) / 0.225 + 0.485 / 0.229) / 255)
    (tmp_path / "broken.jpg").write_text("no image")
    with pytest.raises(nf.InputError, match=r"broken\.jpg"):
        calibrated(tmp_path, residual())


@pytest.mark.parametrize("mode", ["int8", "fp16"])
@pytest.mark.parametrize(
    ("calibration", "message"),
    [
        ([], "is empty"),
        (5, "iterable of feed dicts"),
        ("absent.npz", "absent.npz does not exist"),
        ([*GOOD, {}], "sample 5: missing input 'x'"),
        ([GOOD[0], {"X": STACK[0]}], "sample 1: there is no input 'X'"),
        ([GOOD[0], {"x": STACK[0].T}], r"sample 1: input 'x' must be float32\[2, 3\]"),
        ([STACK[0]], "sample 0: it must be a dict"),
        ([*GOOD, {"x": STACK[0] * [1, 1, np.nan]}], r"sample 5: input 'x' is not finite: it holds nan at \[0, 2\]"),
    ],
)
def test_bad_samples_are_named(mode, calibration, message):
    with pytest.raises(nf.InputError, match=message):
        nf.quantize(GRAPH, mode, calibration=calibration)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": STACK[:0]}, "data.npz is empty"),
        ({"y": STACK}, "data.npz: there is no input 'y'"),
        ({"x": STACK[:, :, :2]}, r"sample 0 of .*data.npz: input 'x' must be"),
        ({"x": np.concatenate([STACK, STACK * np.inf])}, r"sample 5 of .*data.npz: input 'x' is not finite"),
        ({"x": np.array([None])}, "data.npz cannot be read"),
    ],
)
def test_bad_archives_are_named(arrays, message, tmp_path):
    np.savez(tmp_path / "data.npz", **arrays)
    with pytest.raises(nf.InputError, match=message):
        calibrated(tmp_path / "data.npz")


def test_arrays_must_hold_equally_many_samples(tmp_path):
    b = ops.GraphBuilder()
    graph = b.finish({"y": b.add(*(b.input(name, np.float32, (2, 3)) for name in "ab"))})
    np.savez(tmp_path / "data.npz", a=STACK, b=STACK[:4])
    with pytest.raises(nf.InputError, match=r"'a' \[5, 2, 3\] has 5, 'b' \[4, 2, 3\] has 4"):
        calibrated(tmp_path / "data.npz", graph)


def test_an_activation_that_overflows_is_named():
    first, second, third = matrices(3, 5, 4, 2)
    with pytest.raises(nf.InputError, match="sample 5: the result of layer 'dense1'"):
        calibrated([*GOOD, {"x": STACK[0] * 1e30}], chain(first, second * 1e20, third))


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"mode": "int4"}, "choose from int8, int8-weights, fp16"),
        ({"mode": "int8"}, "needs calibration"),
        ({"mode": "fp16", "max_error": 0.1}, "measured on calibration"),
        ({"mode": "fp16", "max_error": np.nan}, "0 or more"),
        ({"mode": "fp16", "method": "entropy"}, "min-max"),
        ({"mode": "fp16", "report": True}, "such as print"),
    ],
)
def test_bad_options_are_refused(keywords, message):
    with pytest.raises(nf.OptionError, match=message):
        nf.quantize(GRAPH, **keywords)


def observed(method, parts, symmetric=False):
    observer = Observer(method)
    assert all(observer.add(part) for part in parts)
    return observer.range(symmetric)


def test_the_percentile_is_right_after_the_histogram_has_grown():
    random = np.random.default_rng(0)
    parts = [np.float32(random.normal(0.5 * scale, scale, 200_000)) for scale in (1e-30, 0.1, 1, 7)]
    assert observed("percentile", parts) == pytest.approx(np.quantile(parts, [1e-5, 1 - 1e-5]), rel=0.02)


@pytest.mark.parametrize("symmetric", [False, True])
def test_least_error_beats_min_max_on_a_long_tail(symmetric):
    x = np.float32(np.append(np.random.default_rng(0).normal(size=500_000), 40))
    least, widest = (
        QuantParams.over(*observed(method, [x], symmetric), symmetric) for method in ("least-error", "min-max")
    )
    errors = [np.square(params.dequantize(params.quantize(x)) - x).sum() for params in (least, widest)]
    assert errors[0] < 0.95 * errors[1]


@pytest.mark.parametrize("method", METHODS)
def test_zeros_and_nothing_give_a_usable_grid(method):
    assert QuantParams.over(*observed(method, [np.zeros(0), np.zeros(3)]), False) == QuantParams.single(1)


def test_only_an_even_draw_of_the_samples_is_kept():
    reservoir, buffer = Reservoir(), np.zeros(1)
    for index in range(1000):
        buffer[0] = index
        reservoir.offer(Sample(str(index), {"x": buffer}))
    kept = {sample.feeds["x"].item() for sample in reservoir.kept}
    assert len(kept) == 64
    assert 400 < np.mean(list(kept)) < 600
