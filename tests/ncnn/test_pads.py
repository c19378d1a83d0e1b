"""Pads of any rank, mode, sign and value, on any axis."""

import numpy as np
import pytest

from netfold.exporters.ncnn.model import lower
from tests.ncnn.running import check, drawn_shape, freed, graph_of

pytest.importorskip("ncnn")
pytestmark = pytest.mark.full

MODES = ("constant", "edge", "reflect", "symmetric", "wrap")


def drawn_amounts(draw, size, widest):
    before, after = (int(amount) for amount in draw.integers(-2, 7, 2) * (draw.random(2) < 0.6))
    kept = size + min(before, 0) + min(after, 0)
    return (min(before, widest(kept)), min(after, widest(kept))) if kept > 0 else (0, 0)


@pytest.mark.parametrize("free", [False, True])
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("rank", [1, 2, 3, 4, 5])
def test_any_pad(rank, mode, free, tmp_path):
    draw = np.random.default_rng([rank, MODES.index(mode), free])
    for _ in range(12):
        shape = drawn_shape(draw, rank)
        # On a dynamic axis, a border repeats the axis only once.
        widest = (lambda kept: kept - 1) if free and mode not in ("constant", "edge") else (lambda kept: 99)
        amounts = [drawn_amounts(draw, size, widest) for size in shape]
        value = float(draw.choice([0, -1.5, 1e-30, 3e38, -np.inf, np.nan]))
        names, sizes = freed(draw, shape) if free else (shape, {})
        graph = graph_of(lambda b, x: b.pad(x, amounts, mode, value), names)  # noqa: B023
        check(graph, tmp_path, tolerance=0, **sizes)


@pytest.mark.parametrize(
    ("amounts", "mode", "layers"),
    [
        ([(0, 0), (1, 2), (2, 0), (1, 3)], "constant", {"Padding": 1}),
        ([(0, 0), (1, 2), (2, 0), (1, 3)], "reflect", {"Padding": 1}),
        ([(0, 0), (0, 0), (2, 0), (1, 3)], "edge", {"Padding": 1}),
        ([(0, 0), (0, 0), (-2, 0), (-1, -1)], "constant", {"Crop": 1}),
        ([(0, 0), (0, 0), (-2, 1), (1, -1)], "reflect", {"Crop": 1, "Padding": 1}),
        ([(0, 0), (0, 0), (0, 0), (1, 2)], "wrap", {"Split": 1, "Crop": 2, "Concat": 1}),
    ],
)
def test_the_layers_of_a_pad(amounts, mode, layers, tmp_path):
    assert check(graph_of(lambda b, x: b.pad(x, amounts, mode), (1, 4, 5, 6)), tmp_path) == layers


@pytest.mark.parametrize("mode", ["constant", "edge"])
@pytest.mark.parametrize("width", [1, 8, 13])
def test_a_pad_to_a_multiple(mode, width, tmp_path):
    graph = graph_of(lambda b, x: b.pad(x, [(0, 0), (0, 0), (0, -x.shape[2] % 8)], mode, 2), ("n", 4, "w"))
    check(graph, tmp_path, tolerance=0, n=2, w=width)


def test_a_reflection_of_a_dynamic_axis_states_its_limit():
    (guard,) = lower(graph_of(lambda b, x: b.pad(x, [(0, 0), (3, 0)], "reflect"), (1, "w"))).guards
    assert str(guard) == "4 <= w"
