"""Models that take or give integers, on images and with labels."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

import netfold as nf
from netfold.data.scaling import IMAGENET_DEVIATION, IMAGENET_MEAN
from netfold.quantization.files import open_path
from tests.api.models import parse

COLOUR = np.array([10, 240, 90])
IMAGENET = (COLOUR / 255 - IMAGENET_MEAN) / IMAGENET_DEVIATION
RUN = "run model.onnx images/leaf.png --labels labels.txt --target ref --json"


@pytest.fixture(autouse=True)
def files(netfold):
    Path("images").mkdir()
    Image.new("RGB", (4, 4), tuple(COLOUR.tolist())).save("images/leaf.png")
    Path("labels.txt").write_text("red\ngreen\nblue\n")


def save_means(dtype, scale, zero, floats=False):
    """Gives each channel's mean, quantized like its input. Moves lie between the integers and both ends."""
    given = "float" if floats else dtype
    text = f"""({given}[1, 6, 6, 3] x) => ({dtype}[1, 3] y) {{
        {"integers = QuantizeLinear(x, scale, zero)" if floats else "integers = Identity(x)"}
        planes = Transpose<perm=[0, 3, 1, 2]>(integers)
        real = DequantizeLinear(planes, scale, zero)
        means = GlobalAveragePool(real)
        rounded = QuantizeLinear(means, scale, zero)
        y = Flatten(rounded)
    }}"""
    onnx.save(parse(text, scale=np.array(scale, np.float32), zero=np.array(zero, dtype)), "model.onnx")


def guessed(result, field):
    return [guess[field] for guess in sorted(result.report["classes"]["samples"][0], key=lambda guess: guess["index"])]


@pytest.mark.parametrize("floats", [False, True])
@pytest.mark.parametrize(
    ("dtype", "scale", "zero", "options", "expected"),
    [
        ("int8", 1 / 255, -128, "", COLOUR / 255),
        ("int8", 0.97 / 255, -128, "", COLOUR / 255),
        ("int8", 1, -128, "", COLOUR),
        ("int8", 255 / 127, 0, "", COLOUR),
        ("uint8", 1 / 128, 128, "", COLOUR / 127.5 - 1),
        ("int8", 0.01863, -14, "", IMAGENET),
        ("int8", 0.01863, -14, "--bgr", IMAGENET[::-1]),
        ("int8", 2.64 / 127, 0, "", IMAGENET),
        ("uint8", 1.078, 115, "--bgr", COLOUR[::-1] - [103.939, 116.779, 123.68]),
        ("int8", 1 / 127, 0, "--white 1", COLOUR / 255),
        ("uint8", 1 / 128, 128, "--mean 0.5 --std 0.5", COLOUR / 127.5 - 1),
    ],
)
def test_an_image_gets_the_range_that_the_input_is_quantized_for(
    netfold, floats, dtype, scale, zero, options, expected
):
    save_means(dtype, scale, zero, floats)
    result = netfold(f"{RUN} {options}")
    scores = np.array(guessed(result, "score"))
    np.testing.assert_allclose(scores, expected, atol=scale)
    np.testing.assert_allclose(guessed(result, "probability"), np.exp(scores) / np.exp(scores).sum(), atol=1e-6)


def test_batch_and_calibration_spread_pixels_over_an_unusual_range(netfold):
    save_means("int8", 0.01273, -95)  # MNIST's
    assert netfold("batch model.onnx images -o results --target ref").status == 0
    assert np.load("results/leaf.png.npz")["y"].tolist() == [(COLOUR - 128).tolist()]
    graph = nf.load("model.onnx")
    (sample,) = open_path(Path("images"), graph).checked(graph)
    assert sample.feeds["x"][0, 0, 0].tolist() == (COLOUR - 128).tolist()


@pytest.mark.parametrize(
    ("scale", "zero", "options", "problem"),
    [(1 / 127, 0, "", "--white 1 if it takes 0 to 1"), (1 / 255, -128, "--white 255", "quantized for 0 to 1")],
)
def test_a_range_that_is_doubtful_or_wrong_is_refused(netfold, scale, zero, options, problem):
    save_means("int8", scale, zero)
    result = netfold(f"{RUN} {options}")
    assert result.status == 1 and problem in result.err


def test_integers_without_a_scale_are_not_given_one(netfold):
    text = "(int8[1, 3, 4, 4] x) => (int8[1, 3] y) { y = ReduceMax<keepdims=0>(x, axes) }"
    onnx.save(parse(text, axes=np.array([2, 3])), "model.onnx")
    assert "int8 with no scale" in netfold(RUN).err
    result = netfold(f"{RUN} --mean 128")
    assert (guessed(result, "score"), guessed(result, "probability")) == ((COLOUR - 128).tolist(), [None] * 3)
    assert netfold(f"{RUN} --mean 128".replace("--json", "")).out.splitlines()[1].split() == ["1", "-", "112", "green"]


@pytest.mark.parametrize("last", ["Identity(integers)", "DequantizeLinear(integers, scale, zero)"])
@pytest.mark.parametrize("function", ["Softmax", "Sigmoid", "Identity"])
def test_rounded_probabilities_get_no_second_softmax(netfold, function, last):
    """Rounding to 256 steps takes the half that 999 classes share."""
    shares = np.array([[0.5] + [0.5 / 999] * 999], np.float32)
    np.save(
        "x.npy", {"Softmax": np.log(shares), "Sigmoid": np.log(shares / (1 - shares)), "Identity": shares}[function]
    )
    text = f"""(float[1, 1000] x) => ({"int8" if "Identity" in last else "float"}[1, 1000] y) {{
        shares = {function}(x)
        integers = QuantizeLinear(shares, scale, zero)
        y = {last}
    }}"""
    onnx.save(parse(text, scale=np.array(1 / 256, np.float32), zero=np.array(-128, np.int8)), "model.onnx")
    Path("labels.txt").write_text("thing\n" * 1000)
    assert guessed(netfold(RUN.replace("images/leaf.png", "x.npy --top 1")), "probability") == [0.5]


def test_each_channel_may_have_its_own_scale(netfold):
    text = """(uint8[1, 3, 4, 4] x) => (uint8[1, 3] y) {
        real = DequantizeLinear(x, scale, zero)
        means = ReduceMean<keepdims=0>(real, axes)
        y = QuantizeLinear(means, scale, zero)
    }"""
    scale, zero = np.float32([0.1, 0.2, 0.3]), np.uint8([0, 10, 20])
    onnx.save(parse(text, scale=scale, zero=zero, axes=np.array([2, 3])), "model.onnx")
    np.testing.assert_allclose(guessed(netfold(RUN), "score"), (COLOUR - zero) * scale, 1e-6)
