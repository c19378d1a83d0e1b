"""Convolutions and pools, against loops over single cells."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from netfold import ops
from tests.ops.running import run_op


def draw(seed):
    random = np.random.default_rng(seed)
    rank = int(random.integers(1, 4))

    def each_axis(low, high):
        return tuple(random.integers(low, high + 1, rank).tolist())

    window, strides, dilations = each_axis(1, 3), each_axis(1, 3), each_axis(1, 2)
    spatial = tuple((np.array(window) - 1) * dilations + each_axis(1, 3))
    return random, spatial, window, (strides, dilations, tuple(zip(each_axis(0, 2), each_axis(0, 2))))


def cell_under(op, position, tap):
    return tuple(np.array(position) * op.strides + np.array(tap) * op.dilations - [pair[0] for pair in op.padding])


def inside(cell, shape, margins=None):
    margins = margins or [(0, 0)] * len(shape)
    return all(-before <= index < size + after for index, size, (before, after) in zip(cell, shape, margins))


@pytest.mark.parametrize("seed", range(25))
def test_conv(seed):
    random, spatial, window, geometry = draw(seed)
    groups, inputs, outputs = random.integers(1, 4, 3).tolist()
    x, weights = (
        random.normal(size=(2, groups * inputs, *spatial)),
        random.normal(size=(groups * outputs, inputs, *window)),
    )
    op = ops.Conv(*geometry, groups)
    result = run_op(op, x, weights)
    expected = np.zeros_like(result)
    for channel, *position in np.ndindex(result.shape[1:]):
        first = channel // outputs * inputs
        for tap in np.ndindex(window):
            if inside(cell := cell_under(op, position, tap), spatial):
                expected[:, channel, *position] += x[:, first : first + inputs, *cell] @ weights[channel, :, *tap]
    assert_allclose(result, expected, atol=1e-12)


@pytest.mark.parametrize("seed", range(25))
def test_conv_transpose(seed):
    random, spatial, window, (strides, dilations, padding) = draw(seed)
    groups, inputs, outputs = random.integers(1, 4, 3).tolist()
    x, weights = (
        random.normal(size=(2, groups * inputs, *spatial)),
        random.normal(size=(groups * inputs, outputs, *window)),
    )
    op = ops.ConvTranspose(strides, dilations, tuple((before - 1, after - 2) for before, after in padding), groups)
    result = run_op(op, x, weights)
    expected = np.zeros_like(result)
    for channel, *position in np.ndindex(x.shape[1:]):
        first = channel // inputs * outputs
        for tap in np.ndindex(window):
            if inside(cell := cell_under(op, position, tap), result.shape[2:]):
                spread = np.outer(x[:, channel, *position], weights[channel, :, *tap])
                expected[:, first : first + outputs, *cell] += spread
    assert_allclose(result, expected, atol=1e-12)


@pytest.mark.parametrize("kind", ["max", "average"])
@pytest.mark.parametrize("seed", range(20))
def test_pool(seed, kind):
    random, spatial, window, geometry = draw(seed)
    counted = tuple(
        tuple(int(random.integers(amount + 1)) * (kind != "max") for amount in pair) for pair in geometry[2]
    )
    op, x = ops.Pool(*geometry, kind, window, counted), random.normal(size=(1, 1, *spatial)) - 2
    result = run_op(op, x)[0, 0]
    for position in np.ndindex(result.shape):
        cells = [cell_under(op, position, tap) for tap in np.ndindex(window)]
        values = [x[0, 0, *cell] for cell in cells if inside(cell, spatial)]
        count = sum(inside(cell, spatial, counted) for cell in cells)
        expected = max(values, default=-np.inf) if kind == "max" else sum(values) / count if count else np.nan
        assert result[position] == pytest.approx(expected, nan_ok=True)


def test_an_empty_batch():
    geometry, x = ((1,), (1,), ((0, 0),)), np.ones((0, 2, 5))
    assert run_op(ops.Conv(*geometry), x, np.ones((4, 2, 3))).shape == (0, 4, 3)
    assert run_op(ops.ConvTranspose(*geometry), x, np.ones((2, 4, 3))).shape == (0, 4, 7)
    assert run_op(ops.Pool(*geometry, "average", (2,), ((0, 0),)), x).shape == (0, 2, 4)


def test_padding_never_wins_an_integer_maximum():
    x = np.full((1, 1, 2), -(2**63) + 1)
    assert run_op(ops.Pool((1,), (1,), ((1, 1),), "max", (2,), ((0, 0),)), x).tolist() == [[[-(2**63) + 1] * 3]]
