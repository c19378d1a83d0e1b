"""Graphs with quantized activations, as int8 layers in the real ncnn."""

import numpy as np
import pytest

import netfold as nf
from netfold import ops
from tests.ncnn.quantizing import (
    STEP,
    convolved,
    dequantized,
    grid,
    layers,
    quantized,
    rounded,
    scale_terms,
    weights,
)
from tests.ncnn.running import exported, feeds_for, graph_of, random

pytest.importorskip("ncnn")
pytestmark = pytest.mark.full

ACTIVATIONS = [None, ("relu", ()), ("clip", (0.0, 1.5)), ("leaky_relu", (0.1,)), ("hard_swish", ()), ("silu", ())]


def activated(b, x, activation):
    return b.emit(ops.Activation(*activation), x) if activation else x


def steps_apart(graph, folder, feeds=None, step=STEP, **sizes):
    """What was written, and the largest distance from `ref`."""
    feeds = feeds or {name: np.clip(x, -3.9, 9) for name, x in feeds_for(graph, **sizes).items()}
    written, run = exported(graph, folder)
    (found,), (expected,) = run(feeds).values(), nf.compile(graph, "ref").run(feeds).values()
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    assert np.ptp(expected.astype(float)) > 10 * step
    return written, np.abs(found.astype(float) - expected).max() / step


def drawn_layer(draw, channels):
    groups = int(draw.choice([1, 1, channels, channels, 2 if channels % 2 == 0 else 1]))
    outputs = groups * int(draw.choice([1, 1, 1, 2] if groups == channels > 2 else [3, 4, 8, 12, 16]))
    window = [(1, 1), (3, 3), (3, 3), (5, 5), (1, 3)][draw.integers(5)]
    options = {"stride": int(draw.choice([1, 1, 2])), "dilation": int(draw.choice([1, 1, 1, 2])), "groups": groups}
    options |= {"axis": [0, 0, None][draw.integers(3)], "bias": draw.random() < 0.7}
    return outputs, window, options, ACTIVATIONS[draw.integers(len(ACTIVATIONS))]


@pytest.mark.parametrize("seed", range(60))
def test_a_convolution_is_within_a_step(seed, tmp_path):
    draw = np.random.default_rng(seed)
    channels = int(draw.choice([1, 3, 4, 8, 12, 16, 24]))
    outputs, window, options, activation = drawn_layer(draw, channels)

    def build(b, x):
        return rounded(b, activated(b, convolved(b, rounded(b, x), outputs, window, **options), activation))

    graph = graph_of(build, (["n", 1, 1][seed % 3], channels, ["h", 13][seed % 2], 18))
    written, apart = steps_apart(graph, tmp_path, n=2, h=11)
    assert apart <= 1 and written.requantized and set(scale_terms(tmp_path)) in ({1}, {2})
    assert not any("--symmetric" in note for note in written.notes)


@pytest.mark.parametrize("seed", range(60))
def test_two_convolutions_pass_int8(seed, tmp_path):
    draw = np.random.default_rng([1, seed])
    channels = int(draw.choice([3, 4, 8, 12, 16]))
    first = drawn_layer(draw, channels)
    second = drawn_layer(draw, first[0])

    def build(b, x):
        for (outputs, window, options, activation), scale in ((first, STEP), (second, 1 / 14)):
            x = activated(b, convolved(b, rounded(b, x, scale), outputs, window, **options), activation)
        return rounded(b, x)

    _, apart = steps_apart(graph_of(build, (1 + seed % 2, channels, 23, 26)), tmp_path)
    assert apart <= 2  # a tie between the layers may go either way
    outputs, _, options, activation = first
    if options["groups"] in (1, outputs) and second[2]["groups"] in (1, second[0]):
        assert (scale_terms(tmp_path)[0] > 100) == (activation != ("silu", ()))


def test_a_result_with_two_readers_stays_float(tmp_path):
    def build(b, x):
        y = rounded(b, convolved(b, rounded(b, x), 8), 1 / 16)
        return rounded(b, b.add(y, rounded(b, convolved(b, y, 8), 1 / 16)), 1 / 8)

    assert steps_apart(graph_of(build, (1, 3, 9, 7)), tmp_path, step=1 / 8)[1] <= 1.01
    assert scale_terms(tmp_path) == [2, 2]


@pytest.mark.parametrize(("shape", "window"), [((1, 6, 19), (3,)), ((2, 6, 19), (5,)), ((3, 40, 1, 1), (1, 1))])
def test_other_windows(shape, window, tmp_path):
    graph = graph_of(lambda b, x: rounded(b, convolved(b, rounded(b, x), 12, window)), shape)
    assert steps_apart(graph, tmp_path)[1] <= 1 and scale_terms(tmp_path) == [2]


@pytest.mark.parametrize("columns", [5, 12, 16])
@pytest.mark.parametrize("leading", [(1,), (3,), (1, 3), (1, 4), (2, 8), (1, 2, 3)])
@pytest.mark.parametrize("axis", [1, None])
def test_a_product_is_within_a_step(leading, columns, axis, tmp_path):
    def build(b, x):
        y = b.emit(ops.MatMul(), rounded(b, x), weights(b, 24, columns, axis=axis))
        return rounded(b, activated(b, b.add(y, b.constant(random(columns))), ("leaky_relu", (0.5,))))

    assert steps_apart(graph_of(build, (*leading, 24)), tmp_path)[1] <= 1 and scale_terms(tmp_path) == [2]


def test_large_sums_do_without_winograd(tmp_path):
    """Its sums would be about 576 * 9 * 64 * 127 * 127, which is beyond int32."""

    def build(b, x):
        large = b.constant(np.random.default_rng(0).integers(120, 128, (16, 64, 3, 3), np.int8))
        kernel = dequantized(b, large, 1 / 127 / 576)
        return b.emit(ops.Conv((1, 1), (1, 1), ((1, 1), (1, 1))), rounded(b, x), kernel)

    feeds = {"x0": np.full((1, 64, 12, 12), 127 * STEP, np.float32)}
    assert steps_apart(graph_of(build, (1, 64, 12, 12)), tmp_path, feeds)[1] < 0.01
    assert layers(tmp_path)[-1][1]["31"] == "64"
    steps_apart(graph_of(lambda b, x: convolved(b, rounded(b, x), 16), (1, 16, 12, 12)), tmp_path)
    assert "31" not in layers(tmp_path)[-1][1]


@pytest.mark.parametrize(("zero", "dtype"), [(-128, np.int8), (0, np.uint8)])
def test_a_quantize_that_stands_for_relu6(zero, dtype, tmp_path):
    def build(b, x):
        y = rounded(b, convolved(b, rounded(b, x, 1 / 8), 8), 6 / 255, zero, dtype)
        return convolved(b, y, 4, (1, 1))

    feeds = {"x0": random(1, 3, 9, 7) * 4}
    written, apart = steps_apart(graph_of(build, (1, 3, 9, 7)), tmp_path, feeds, 6 / 127)
    assert apart < 1.5 and scale_terms(tmp_path) == [102, 2] and len(layers(tmp_path)) == 3
    assert layers(tmp_path)[1][1]["-23310"] == "2,0.0e+00,6.0e+00"
    assert sum("--symmetric" in note for note in written.notes) == 1


def test_a_clamp_on_the_input_is_kept(tmp_path):
    graph = graph_of(lambda b, x: convolved(b, rounded(b, x, 1 / 128, -100), 4), (1, 3, 9, 7))
    assert steps_apart(graph, tmp_path)[1] < 1 and layers(tmp_path)[1][0] == "Clip"


def test_weights_with_a_zero_point_are_rounded_again(tmp_path):
    integers = np.random.default_rng(0).integers(0, 256, (24, 7), np.uint8)

    def build(b, x):
        return b.emit(ops.MatMul(), rounded(b, x), dequantized(b, b.constant(integers), 1 / 400, 100))

    written, apart = steps_apart(graph_of(build, (1, 24)), tmp_path)
    assert 1e-3 < apart < 1 and "rounded again" in written.notes[0]


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_integer_ends_and_moves_are_exact(dtype, tmp_path):
    def build(b, x):
        x = b.pad(b.transpose(x, (0, 3, 1, 2)), ((0, 0), (0, 0), (1, 2), (0, 1)), value=9)
        other = quantized(b, b.mul(dequantized(b, x, 0.1, 7), 3), 0.1, 20, dtype)
        joined = b.concat([other, x, b.constant(np.full(x.shape, 5, dtype))], 1)
        return b.gather(joined, b.constant(np.array([5, 0, 1, 3, 2])), 1)

    feeds = {"x0": np.arange(256).astype(dtype).reshape(1, 8, 16, 2)}
    written, apart = steps_apart(graph_of(build, (1, 8, 16, 2), dtype=dtype), tmp_path, feeds, step=1)
    assert apart == 0 and {port.dtype.name for port in written.ports} == {"float32"}
    assert sum("the same whole numbers" in note for note in written.notes) == 2


def test_a_pad_of_integers_joins_the_convolution(tmp_path):
    def build(b, x):
        padded = b.pad(quantized(b, x, zero=3), ((0, 0), (0, 0), (1, 2), (0, 1)), value=3)
        return convolved(b, dequantized(b, padded, zero=3), 4)

    written, apart = steps_apart(graph_of(build, (1, 3, 9, 7)), tmp_path)
    assert apart < 2 and "Padding" not in written.ops and scale_terms(tmp_path) == [2]


def test_what_ncnn_cannot_round_is_refused(tmp_path):
    def build(b, x):
        b.origin = "dynamic"
        scale = b.reshape(b.slice(x, (0, 0), (1, 1)), ()), b.scalar(0, np.int8)
        first = b.emit(ops.Dequantize(), b.emit(ops.Quantize(), x, *scale), *scale)
        b.origin = "by channel"
        scales = grid(b, [1, 2, 3], [0, 0, 0], np.int8)
        second = b.emit(ops.Dequantize(1), b.emit(ops.Quantize(1), x, *scales), *scales)
        b.origin = "arithmetic"
        return first, second, dequantized(b, b.mul(quantized(b, x), quantized(b, x, 2)))

    with pytest.raises(nf.UnsupportedError) as caught:
        exported(graph_of(build, (1, 3)), tmp_path)
    for words in ("'dynamic': ncnn needs a constant scale", "'by channel': ncnn needs one", "mul at 'arithmetic'"):
        assert words in str(caught.value)
    assert not list(tmp_path.iterdir())
