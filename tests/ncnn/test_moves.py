"""Reshapes, transposes, slices and concats, with and without a batch."""

import itertools

import pytest

from tests.ncnn.running import check, graph_of, random

pytest.importorskip("ncnn")
pytestmark = pytest.mark.full


@pytest.mark.parametrize("batch", [1, 2, "n"])
@pytest.mark.parametrize("rank", [2, 3, 4, 5])
def test_every_permutation(rank, batch, tmp_path):
    orders = list(itertools.permutations(range(rank)))
    graph = graph_of(lambda b, x: [b.transpose(x, order) for order in orders], (batch, 8, 3, 4, 5)[:rank])
    check(graph, tmp_path, n=3)


@pytest.mark.parametrize("shape", [(1, 4, 6, 8), (2, 4, 6, 8), ("n", 4, "h", "w")])
def test_reshapes_and_broadcasts(shape, tmp_path):
    def build(b, x):
        n, c, h, w = x.shape
        shapes = (n * c, h * w), (n, 2, h, 2 * w), (w, h, n, c), (n * c * h * w,)
        moved = [b.reshape(b.add(x, b.constant(random(4, 1, 1))), each) for each in shapes]
        return *moved, b.sub(2, x), b.broadcast(b.constant(random(4, 1, 1)), x.shape)

    check(graph_of(build, shape), tmp_path, n=3, h=5, w=7)
