"""The meanings of moves, reductions, norms and matrix products."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from netfold import ops
from netfold.errors import InputError
from tests.ops.running import run, run_op

X = np.random.default_rng(0).normal(size=(3, 4, 5))


@pytest.mark.parametrize("size", [0, 1, 4])
def test_every_python_slice(size):
    x, ends = np.arange(size), [None, *range(-5, 6)]
    for selected in {range(size)[slice(*key)] for key in itertools.product(ends, ends, (-3, -1, 1, 2))}:
        op = ops.Slice((selected.start,), (len(selected),), (selected.step,))
        assert run_op(op, x).tolist() == list(selected)


@pytest.mark.parametrize(
    ("amounts", "mode", "expected"),
    [
        ((2, 1), "constant", [9, 9, 1, 2, 3, 9]),
        ((2, 1), "reflect", [3, 2, 1, 2, 3, 2]),
        ((2, 1), "symmetric", [2, 1, 1, 2, 3, 3]),
        ((2, 1), "edge", [1, 1, 1, 2, 3, 3]),
        ((2, 1), "wrap", [2, 3, 1, 2, 3, 1]),
        ((0, 6), "reflect", [1, 2, 3, 2, 1, 2, 3, 2, 1]),
        ((4, 0), "wrap", [3, 1, 2, 3, 1, 2, 3]),
        ((-1, 2), "wrap", [2, 3, 2, 3]),
        ((-2, 2), "reflect", [3, 3, 3]),
        ((-3, 1), "constant", [9]),
        ((-1, -2), "edge", []),
    ],
)
def test_pad_crops_first(amounts, mode, expected):
    assert run(lambda b, x: b.pad(x, [amounts], mode, 9), [1, 2, 3]).tolist() == expected


@pytest.mark.parametrize("mode", ["reflect", "symmetric", "wrap"])
def test_a_wide_pad_is_periodic(mode):
    for size, before, after in itertools.product(range(1, 5), range(9), range(9)):
        x = list(range(size))
        period = x + {"reflect": x[-2:0:-1], "symmetric": x[::-1], "wrap": []}[mode]
        expected = [period[index % len(period)] for index in range(-before, size + after)]
        assert run_op(ops.Pad(((before, after),), mode), x).tolist() == expected


@pytest.mark.parametrize("indices", [-1, [[0, -4], [3, 3]], np.zeros(0, np.int32), np.array([2], np.uint8)], ids=str)
def test_gather(indices):
    assert_array_equal(run(lambda b, x, indices: b.gather(x, indices, -2), X, indices), np.take(X, indices, 1))


@pytest.mark.parametrize("index", [3, -4, 2**63 - 1, np.uint64(2**64 - 1)])
def test_an_index_out_of_range_names_its_layer(index):
    def build(b, x, indices):
        b.origin = "embedding"
        return b.gather(x, indices, 0)

    with pytest.raises(InputError, match=f"index {index} is out of range for an axis of size 3 in layer 'embedding'"):
        run(build, X, [index])


def test_moves_compose_as_in_numpy():
    def build(b, x):
        moved = b.unsqueeze(b.transpose(b.concat([x, b.slice_axis(x, 1, 3, 2, -2)], -2), (2, 0, 1)), [-2])
        return b.reshape(b.broadcast(moved, (2, 5, 3, 2, 6)), (10, 36))

    moved = np.concatenate([X, X[:, 3::-2]], 1).transpose(2, 0, 1)[:, :, None]
    assert_array_equal(run(build, X), np.broadcast_to(moved, (2, 5, 3, 2, 6)).reshape(10, 36))


@pytest.mark.parametrize("kind", ["sum", "mean", "prod", "max", "min"])
@pytest.mark.parametrize("axes", [(), (0,), (-1, 0), (0, 1, 2)])
@pytest.mark.parametrize("keep_axes", [False, True])
def test_reduce(kind, axes, keep_axes):
    result = run(lambda b, x: b.reduce(kind, x, axes, keep_axes), X)
    assert_allclose(result, getattr(np, kind)(X, axes, keepdims=keep_axes), strict=True)


@pytest.mark.parametrize(
    ("dtype", "identities"),
    [
        (np.float32, {"sum": 0, "mean": np.nan, "prod": 1, "max": -np.inf, "min": np.inf}),
        (np.int8, {"sum": 0, "mean": 0, "prod": 1, "max": -128, "min": 127}),
        (bool, {"max": False, "min": True}),
    ],
)
def test_reducing_nothing_gives_the_identity(dtype, identities):
    for kind, identity in identities.items():
        assert_array_equal(run_op(ops.Reduce(kind, (0,)), np.zeros(0, dtype)), [identity])


def test_an_integer_mean_rounds_toward_zero_and_half_sums_do_not_stall():
    assert run_op(ops.Reduce("mean", (0,)), [-3, -4]).tolist() == [-3]
    assert run_op(ops.Reduce("sum", (0,)), np.ones((4096, 2), np.float16)).tolist() == [[4096, 4096]]


@pytest.mark.parametrize("axes", [(2,), (0, 1)])
def test_norms_follow_their_formulas_far_from_zero(axes):
    softmax = np.exp(X) / np.exp(X).sum(axes, keepdims=True)
    normal = (X - X.mean(axes, keepdims=True)) / np.sqrt(X.var(axes, keepdims=True) + 0.1)
    assert_allclose(run_op(ops.Softmax(axes), X + 1e4), softmax)
    assert_allclose(run_op(ops.LogSoftmax(axes), X + 1e4), np.log(softmax))
    assert_allclose(run_op(ops.LayerNorm(axes, 0.1), X + 1e4), normal)
    assert_allclose(run_op(ops.RmsNorm(axes, 0.1), X), X / np.sqrt((X * X).mean(axes, keepdims=True) + 0.1))


@pytest.mark.parametrize("left", [(3,), (0, 3), (2, 3), (5, 2, 3), (4, 1, 2, 3)], ids=str)
@pytest.mark.parametrize("right", [(3,), (3, 6), (1, 1, 3, 6), (5, 3, 6)], ids=str)
def test_matmul_broadcasts_as_numpy_does(left, right):
    random = np.random.default_rng(0)
    x, y = random.integers(-9, 9, left, np.int32), random.integers(-9, 9, right, np.int32)
    assert_array_equal(run(ops.GraphBuilder.matmul, x, y), x @ y, strict=True)


def test_log_softmax_keeps_the_log_of_a_probability_near_one():
    result = run_op(ops.LogSoftmax((1,)), np.float32([[0, -30, -30], [2, 2, -np.inf], [np.inf, 0, 0]]))
    expected = [[-2 * np.exp(-30), -30, -30], [-np.log(2), -np.log(2), -np.inf], [np.nan] * 3]
    np.testing.assert_allclose(result, expected, rtol=1e-6)


def test_quantize_divides_in_the_precision_of_its_scale():
    """1502 / 1.5 is 1001.33, which float16 rounds to the tie 1001.5."""
    for dtype, expected in ((np.float16, 1002), (np.float32, 1001)):
        assert run_op(ops.Quantize(), np.array([1502], dtype), np.array(1.5, dtype), np.array(0, np.int16)) == expected
