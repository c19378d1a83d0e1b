"""Inputs on which plain float32 or 16-bit arithmetic goes far wrong, against NumPy in float64."""

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto

import netfold as nf
from netfold import ops
from netfold.ir import symbol
from tests.api import models
from tests.cases.building import build, f32, op, rand
from tests.cases.oracles import conv

both_targets = pytest.mark.parametrize("target", ["cpu", "ref"])


def run(make, x, target="cpu", shape=None):
    b = ops.GraphBuilder()
    return nf.compile(b.finish({"y": make(b, b.input("x", x.dtype, shape or x.shape))}), target)(x)


@both_targets
@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("channels", [3, 19])
def test_a_gram_matrix_over_a_large_image(channels, dynamic, target):
    x = np.random.default_rng(0).random((channels, 1080 * 1920 * 3 // channels + 1), np.float32)
    shape = (channels, symbol("pixels")) if dynamic else None
    y = run(lambda b, x: b.matmul(x, b.transpose(x, (1, 0))), x, target, shape)
    np.testing.assert_allclose(y, x.astype(float) @ x.T.astype(float), 3e-6)


@pytest.mark.parametrize("rows", [1, 9])
@pytest.mark.parametrize("depth", [8191, 8193, 300_007])
def test_a_deep_product_with_constant_weights(depth, rows, instruction_set):
    x, weights = np.full((rows, depth), 0.1, np.float32), np.ones((depth, 5), np.float32)
    y = run(lambda b, x: b.add(b.matmul(x, b.constant(weights)), 1), x)
    np.testing.assert_allclose(y, depth * float(x[0, 0]) + 1, 1e-4)


@both_targets
def test_windows_of_many_cells(target):
    x, none = np.full((1, 2, 200, 200), 100.1, np.float32), ((0, 0),) * 2
    pooled = run(lambda b, x: b.emit(ops.Pool((1, 1), (1, 1), none, "average", (200, 200), none), x), x, target)
    ones = np.ones((2, 1, 200, 200), np.float32)
    summed = run(lambda b, x: b.emit(ops.Conv((1, 1), (1, 1), none, 2), x, b.constant(ones)), x, target)
    np.testing.assert_allclose([pooled, summed / 200**2], 100.1, 1e-6)


@both_targets
def test_a_running_sum_keeps_a_tone_in_phase(target):
    steps = np.full((1, 120_000), 220 / 24000, np.float32)
    y = run(lambda b, x: b.emit(ops.Cumulative("sum", 1), x), steps, target)
    np.testing.assert_allclose(y, steps.astype(float).cumsum(1), 1e-7)


@pytest.mark.parametrize("no_data", [np.nan, np.inf, -3e38, 1e6, -9999])
@pytest.mark.parametrize(
    ("size", "dynamic"), [(14, False), (45, True), pytest.param(150, False, marks=pytest.mark.full)]
)
def test_a_no_data_pixel_stays_within_its_windows(size, dynamic, no_data):
    b, x, weights = ops.GraphBuilder(), rand(0, 1, 32, size, size), rand(1, 35, 32, 3, 3) / 17
    image = b.input("x", np.float32, (1, 32, symbol("h"), symbol("w")) if dynamic else x.shape)
    sums = b.emit(ops.Conv((1, 1), (1, 1), ((1, 1),) * 2), image, b.constant(weights))
    program = nf.compile(b.finish({"y": b.add(sums, 1)}))
    assert any("winograd" in step.kernel for step in program.describe({"x": x}).steps)
    for channels, row, column in ((slice(None), 5, 6), (3, 0, 0), (31, size - 1, size - 2), (7, 8, 3)):
        spoilt, clean = x.copy(), np.ones((size, size), bool)
        spoilt[0, channels, row, column] = no_data
        clean[max(row - 1, 0) : row + 2, max(column - 1, 0) : column + 2] = False
        y = program(spoilt)
        with np.errstate(all="ignore"):
            expected = conv(spoilt, weights, (1, 1, 1, 1)) + 1
        np.testing.assert_allclose(y[..., clean], expected[..., clean], 0, 1e-3)
        if abs(no_data) < 1e9:
            np.testing.assert_allclose(y, expected, 1e-3, abs(no_data) * 1e-6)
        elif not np.isfinite(no_data):
            assert not np.isfinite(y[..., ~clean]).any()


@pytest.mark.parametrize("threads", [1, 3])
def test_denormals_are_numbers(threads):
    text = """(float[n, 4] x) => (float[n, 4] entropy, float[n, 4] logarithm) {
        p = Softmax(x) raised = Add(p, tiny) logs = Log(raised) entropy = Mul(p, logs) logarithm = Log(p) }"""
    x = np.tile(f32([0, -50, -95, -200]), (1 << 16, 1))
    entropy, logarithm = nf.compile(models.parse(text, tiny=f32(1e-40)), threads=threads)(x)
    np.testing.assert_allclose(entropy[-1], [0, -50 * np.exp(-50), np.log(np.exp(-95) + 1e-40) * np.exp(-95), 0], 1e-3)
    np.testing.assert_allclose(logarithm[-1, :3], x[0, :3], 1e-4)


HALF_CASES = {
    "alpha": (
        [op("Gemm", "x w", "y", alpha=1 / 16)],
        *({"x": np.full((2, 64), 40), "w": np.full((64, 3), 40)}, {}, np.full((2, 3), 6400)),
    ),
    "bias": (
        [op("MatMul", "x w", "t"), op("Add", "t bias", "y")],
        *({"x": [[[4096, 0.375]]]}, {"w": np.ones((2, 3)), "bias": [-4096] * 3}, np.full((1, 1, 3), 0.375)),
    ),
    "convolution": (
        [op("Conv", "x w bias", "y")],
        *({"x": [[[4096], [0.375]]]}, {"w": np.ones((1, 2, 1)), "bias": [-4096]}, [[[0.375]]]),
    ),
    "scores": (
        [op("MatMul", "x x", "t"), op("Transpose", "t", "u"), op("Mul", "u scale", "s"), op("Softmax", "s", "y")],
        *({"x": [[512, 0], [0, 512]]}, {"scale": 0.125}, np.eye(2)),
    ),
    "unit length": (
        [op("Mul", "x x", "t"), op("ReduceSum", "t", "s"), op("Sqrt", "s", "length"), op("Div", "x length", "y")],
        *({"x": [256] * 4}, {}, [0.5] * 4),
    ),
}


def half_case(name, dtype):
    nodes, feeds, weights, expected = HALF_CASES[name]
    feeds, weights = ({key: np.array(value, dtype) for key, value in arrays.items()} for arrays in (feeds, weights))
    return build(nodes, feeds, weights, {"y": np.array(expected, dtype)}, opset=22)


@both_targets
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("name", HALF_CASES)
def test_16_bit_floats_are_rounded_once(name, dtype, target):
    case = half_case(name, dtype)
    np.testing.assert_array_equal(nf.compile(case.model, target).run(case.feeds)["y"], case.expected[0], strict=True)


@both_targets
def test_a_cast_to_16_bits_and_a_comparison_still_round(target):
    x = f32([2049, 1e5])
    np.testing.assert_array_equal(
        run(lambda b, x: b.cast(b.add(b.cast(x, np.float16), 0), np.float32), x, target), [2048, np.inf]
    )
    assert run(lambda b, x: b.pointwise("equal", b.add(x, 1), x), np.float16([2048]), target).all()


def test_a_bfloat16_file_is_not_rounded_between_its_ops(tmp_path):
    b = ops.GraphBuilder()
    x = b.cast(b.input("x", np.float32, (1, 1, 2)), ml_dtypes.bfloat16)
    graph = b.finish({"y": b.cast(b.add(b.matmul(x, b.constant(np.ones((2, 3)), x.dtype)), -256), np.float32)})
    report = nf.export(graph, tmp_path / "m.onnx", feeds={"x": [[[256, 0.375]]]})
    assert report.error == 0 and "ONNX Runtime" in report.check.subject


ANGLE = """(float[n, 1] y, float[m] x) => (float[n, m] angle) {
    slope = Div(y, x) acute = Atan(slope) up = Greater(y, zero) left = Less(x, zero)
    more = Add(acute, pi) less = Sub(acute, pi) obtuse = Where(up, more, less) angle = Where(left, obtuse, acute) }"""


@pytest.mark.parametrize(
    "way", ["cpu", "ref", ".nf", ".onnx", *(pytest.param(way, marks=pytest.mark.full) for way in (".param", ".tflite"))]
)
def test_the_chain_that_pytorch_writes_for_atan2_is_atan2(way, tmp_path):
    graph, x = nf.load(models.parse(ANGLE, zero=f32(0), pi=f32(np.pi))), np.resize(f32([0, 1, -1, 3, -0.2]), 19)
    feeds = {"y": x[:, None], "x": x}
    if way.startswith("."):
        assert nf.export(graph, tmp_path / f"m{way}", feeds=feeds).verdict == "passed"
    else:
        np.testing.assert_allclose(nf.compile(graph, way).run(feeds)["angle"], np.arctan2(x[:, None], x), 1e-6)


def test_a_chain_that_only_looks_like_atan2_keeps_its_meaning():
    model = models.parse(ANGLE.replace("Greater(y,", "Greater(x,"), zero=f32(0), pi=f32(np.pi))
    assert nf.compile(model, "ref")(f32([[1]]), f32([-1])) == pytest.approx(-1.25 * np.pi)


@pytest.mark.parametrize("wide", ["float", "double"])
@pytest.mark.parametrize(("half", "dtype"), [("float16", np.float16), ("bfloat16", ml_dtypes.bfloat16)])
def test_denormal_halves_convert_exactly(half, dtype, wide):
    def cast(source, target):
        code = TensorProto.DataType.Value(target.upper())
        return nf.compile(models.parse(f"({source}[n] x) => ({target}[n] y) {{ y = Cast<to={code}>(x) }}"))

    bits = np.concatenate([np.arange(2048), np.arange(2048) + 0x8000]).astype(np.uint16)
    widened = cast(half, wide)(bits.view(dtype))
    np.testing.assert_array_equal(widened, bits.view(dtype).astype(widened.dtype))
    np.testing.assert_array_equal(cast(wide, half)(widened).view(np.uint16), bits)
