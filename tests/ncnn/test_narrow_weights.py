"""Weights of 8 or 16 bits with float activations: the answers are kept, and so is the size."""

import numpy as np
import pytest

from netfold import ops
from tests.ncnn.quantizing import convolved, dequantized, grid, layers, weights
from tests.ncnn.running import check, exported, graph_of, random

pytest.importorskip("ncnn")
pytestmark = pytest.mark.full


def stored_bytes(folder):
    return (folder / "model.bin").stat().st_size


def transposed(b, x, axis):
    return b.emit(ops.ConvTranspose((2, 2), (1, 1), ((0, 0), (0, 0))), x, weights(b, 64, 48, 2, 3, axis=axis and 1))


LAYERS = {
    "convolution": (lambda b, x, axis: convolved(b, x, 32, axis=axis and 0), (1, 64, 5, 6)),
    "three axes": (lambda b, x, axis: convolved(b, x, 32, (3, 1, 3), axis=axis and 0), (1, 64, 4, 5, 6)),
    "transposed": (transposed, (1, 64, 5, 6)),
    "one row": (lambda b, x, axis: b.emit(ops.MatMul(), x, weights(b, 192, 96, axis=axis)), (1, 192)),
    "rows": (lambda b, x, axis: b.emit(ops.MatMul(), x, weights(b, 192, 96, axis=axis)), (2, 7, 192)),
    "turned": (
        lambda b, x, axis: b.emit(ops.MatMul(), x, b.transpose(weights(b, 96, 192, axis=axis and 0), (1, 0))),
        (1, 7, 192),
    ),
}


@pytest.mark.parametrize("axis", [1, None])
@pytest.mark.parametrize("name", LAYERS)
def test_a_weight_takes_one_byte(name, axis, tmp_path):
    build, shape = LAYERS[name]
    graph = graph_of(lambda b, x: build(b, x, axis), shape)
    check(graph, tmp_path)
    assert 18432 < stored_bytes(tmp_path) < 18432 + 2048
    written, _ = exported(graph, tmp_path)
    assert not written.requantized and "widens to float32 as it loads" in written.notes[-1]


def test_small_weights_stay_in_their_layer(tmp_path):
    assert check(graph_of(lambda b, x: convolved(b, x, 4), (1, 3, 5, 6)), tmp_path) == {"Convolution": 1}


@pytest.mark.parametrize("axis", [0, 1, None])
def test_a_table_is_int8(axis, tmp_path):
    graph = graph_of(lambda b, ids: b.gather(weights(b, 300, 64, axis=axis), ids, 0), (1, 5), dtype=np.int64)
    check(graph, tmp_path, {"x0": np.array([[0, 299, 7, 7, 150]])}, 1e-6)
    assert stored_bytes(tmp_path) < 300 * 64 + 1300
    assert any(kind == "Embed" and parameters.get("18") == "2" for kind, parameters in layers(tmp_path))


@pytest.mark.parametrize(("zero", "dtype"), [(0, np.int8), (90, np.uint8)])
def test_rows_that_are_dequantized_after_the_lookup(zero, dtype, tmp_path):
    table = np.random.default_rng(0).integers(0, 256, (300, 64)).astype(dtype)
    graph = graph_of(lambda b, ids: dequantized(b, b.gather(b.constant(table), ids, 0), 0.1, zero), (1, 3), dtype=int)
    assert check(graph, tmp_path, {"x0": np.array([[0, 299, 7]])}, 1e-6) == {"Embed": 1}
    assert stored_bytes(tmp_path) < 300 * 64 + 1100


def test_blocks_are_widened_with_a_note(tmp_path):
    def build(b, x):
        integers = b.constant(np.rint(random(70, 40) * 20).astype(np.int8))
        scales = grid(b, np.abs(random(3, 40)) / 100, np.ones((3, 40)), np.int8)
        b.origin = "dense"
        return b.emit(ops.MatMul(), x, b.emit(ops.Dequantize(0, 32), integers, *scales))

    graph = graph_of(build, (1, 70))
    check(graph, tmp_path)
    assert "'dense' are widened" in exported(graph, tmp_path)[0].notes[0]


def test_float16_stays_float16(tmp_path):
    def build(b, x):
        matrix = b.emit(ops.Cast(np.dtype(np.float32)), b.constant(random(192, 96).astype(np.float16)))
        return b.emit(ops.MatMul(), x, matrix)

    graph = graph_of(build, (1, 192))
    check(graph, tmp_path)
    assert stored_bytes(tmp_path) == 4 + 2 * 192 * 96 and "stay float16" in exported(graph, tmp_path)[0].notes[-1]
