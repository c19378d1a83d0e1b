from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import netfold as nf
from tests.quantization.models import error, grids, residual, samples


@pytest.fixture
def feeds(netfold):
    nf.export(residual(), "net.onnx", check=False)
    drawn = samples(residual())
    np.savez("data.npz", x=np.concatenate([each["x"] for each in drawn]))
    return drawn


@pytest.mark.parametrize(
    ("mode", "suffix"), [("int8", "nf"), ("int8", "onnx"), ("int8-weights", "onnx"), ("fp16", "nf")]
)
def test_the_file_has_the_error_that_is_reported(netfold, feeds, mode, suffix):
    report = netfold(f"quantize net.onnx data.npz -o small.{suffix} --mode {mode} --max-error 0.1 --json").report
    assert (report["mode"], report["samples"], report["export"]["files"]) == (mode, 8, [f"small.{suffix}"])
    added = [layer["error"] for layer in report["layers"]]
    assert added == sorted(added, reverse=True)
    assert len(added) == 4
    assert error(nf.load(f"small.{suffix}"), residual(), feeds) == pytest.approx(report["error"], rel=0.05)


@pytest.mark.usefixtures("feeds")
def test_images_are_read_as_the_options_say(netfold):
    Path("images").mkdir()
    Image.new("RGB", (20, 30), "white").save("images/a.png")
    result = netfold("quantize net.onnx images -o small.nf --white 254 --symmetric --method percentile")
    assert grids(nf.load("small.nf"))[0] == (pytest.approx(2), 0)
    assert "error added" in result.out
    assert "a.png was resized" in result.err


@pytest.mark.usefixtures("feeds")
@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("-o small.nf", 2, "needs calibration"),
        ("data.npz -o small.txt", 2, ".onnx"),
        ("data.npz -o absent/small.nf", 2, "does not exist"),
        ("empty -o small.nf", 1, "empty is empty"),
    ],
)
def test_a_wrong_call_writes_nothing(netfold, line, status, message):
    Path("empty").mkdir()
    result = netfold(f"quantize net.onnx {line}")
    assert (result.status, message in result.err, list(Path().glob("small.*"))) == (status, True, [])
