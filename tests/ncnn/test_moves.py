"""Reshapes, transposes, slices and concats, with and without a batch."""

import itertools

import numpy as np
import pytest

from netfold import ops
from netfold.ir import dims
from tests.ncnn.running import check, drawn_shape, freed, graph_of, random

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


@pytest.mark.parametrize("seed", range(25))
@pytest.mark.parametrize("rank", [1, 2, 3, 4, 5])
def test_any_slice_and_concat(rank, seed, tmp_path):
    draw = np.random.default_rng([rank, seed])
    shape = drawn_shape(draw, rank)
    names, sizes = freed(draw, shape)
    cuts = [(int(draw.integers(size)) // 2, int(draw.choice([1, 1, 1, 2, 3, -1, -2]))) for size in shape]

    def build(b, x):
        starts = [skip if step > 0 else size - 1 - skip for size, (skip, step) in zip(x.shape, cuts)]
        counts = [(size - skip - 1) // abs(step) + 1 for size, (skip, step) in zip(x.shape, cuts)]
        return b.slice(x, starts, counts, [step for _, step in cuts]), b.concat([x, b.mul(x, 2), x], seed % rank)

    check(graph_of(build, names), tmp_path, tolerance=0, **sizes)


@pytest.mark.parametrize("seed", range(30))
def test_a_transpose_of_many_axes(seed, tmp_path):
    draw = np.random.default_rng(seed)
    shape, order = drawn_shape(draw, 6 + seed % 2), draw.permutation(6 + seed % 2).tolist()

    def build(b, x):
        return b.reshape(b.transpose(b.reshape(x, shape), order), x.shape)

    check(graph_of(build, (shape[0], int(np.prod(shape[1:])))), tmp_path, tolerance=0)


@pytest.mark.parametrize("batch", [1, "n"])
@pytest.mark.parametrize(
    ("split", "order", "result", "layer"),
    [
        ((2, 8, 6, 10), (0, 2, 1, 3, 4), (16, 6, 10), "ShuffleChannel"),
        ((4, 2, 2, 6, 10), (0, 1, 4, 2, 5, 3), (4, 12, 20), "PixelShuffle"),
        ((2, 2, 4, 6, 10), (0, 3, 4, 1, 5, 2), (4, 12, 20), "PixelShuffle"),
        ((16, 3, 2, 5, 2), (0, 1, 3, 5, 2, 4), (64, 3, 5), "Reorg"),
        ((16, 3, 2, 5, 2), (0, 3, 5, 1, 2, 4), (64, 3, 5), "Reorg"),
    ],
)
def test_shuffles_are_one_layer(batch, split, order, result, layer, tmp_path):
    def build(b, x):
        return b.reshape(b.transpose(b.reshape(x, (x.shape[0], *split)), order), (x.shape[0], *result))

    assert check(graph_of(build, (batch, 16, 6, 10)), tmp_path, n=2) == {layer: 1}


@pytest.mark.parametrize("axis", range(4))
@pytest.mark.parametrize("lengths", [(1, 3, 12), (8, 8), (4, 8, 4)])
def test_sibling_slices_are_one_layer(axis, lengths, tmp_path):
    def build(b, x):
        return [b.slice_axis(x, axis, sum(lengths[:place]), length) for place, length in enumerate(lengths)]

    shape = [2, 8, 3, 5]
    shape[axis] = 16
    layers = check(graph_of(build, shape), tmp_path)
    assert layers["Slice"] == 1 and "Crop" not in layers


def test_integers_move_without_loss(tmp_path):
    def build(b, x):
        padded = b.pad(b.transpose(x, (0, 2, 1)), [(0, 0), (1, 0), (0, 2)], value=-7)
        return b.slice(padded, (0, 1, 5), (2, 3, 3), (1, 2, -2)), b.broadcast(x, (3, 2, 4, 5))

    numbers = np.random.default_rng(0).integers(-(2**31), 2**31, (2, 4, 5)) >> np.arange(0, 30, 6)
    check(graph_of(build, numbers.shape, dtype=np.int64), tmp_path, {"x0": numbers}, tolerance=0)


def drawn_step(draw, b, x, earlier):
    axis = int(draw.integers(x.rank))
    size = x.shape[axis]
    line = [size if at == axis and isinstance(size, int) else 1 for at in range(x.rank)]
    partner = next(value for value in earlier if value.shape == x.shape)
    steps = [
        lambda: b.transpose(x, draw.permutation(x.rank).tolist()),
        lambda: b.reshape(x, (*x.shape[:axis], dims.product(x.shape[axis : axis + 2]), *x.shape[axis + 2 :])),
        lambda: b.unsqueeze(x, [axis]) if x.rank < 5 else x,
        lambda: b.add(b.mul(x, b.constant(random(*line))), b.constant(random(*line, seed=1))),
        lambda: b.sub(x, b.reduce("mean", x, range(axis, x.rank))),
        lambda: b.mul(b.reduce("max", partner, [axis]), b.pointwise("tanh", x)),
        lambda: b.add(x, partner),
        lambda: b.concat([partner, x], axis),
        lambda: b.concat(
            [b.slice_axis(x, axis, size // 2, size - size // 2), b.slice_axis(x, axis, 0, size // 2)], axis
        ),
        lambda: b.slice_axis(x, axis, 0, (size + 1) // 2, 2),
        lambda: b.pad(x, [(int(at == axis), 0) for at in range(x.rank)], "edge"),
        lambda: b.emit(ops.Activation("relu"), x),
    ]
    return steps[draw.choice([step for step in range(len(steps)) if step != 8 or isinstance(size, int)])]()


@pytest.mark.parametrize("seed", range(150))
def test_a_drawn_graph(seed, tmp_path):
    """Rules meet the blobs that other rules have left."""
    draw = np.random.default_rng(seed)
    shape, sizes = freed(draw, drawn_shape(draw, 2 + seed % 4)) if seed % 3 else (drawn_shape(draw, 4), {})

    def build(b, x):
        values = [x]
        for _ in range(8):
            values.append(drawn_step(draw, b, values[-1], values))
        return values[-1], values[4]

    check(graph_of(build, shape), tmp_path, **sizes)


def test_a_reshape_of_packed_dynamic_channels_to_fewer_axes(tmp_path):
    def build(b, x):
        return b.reshape(b.pointwise("tanh", x), (1, x.shape[1], 6, x.shape[4]))

    check(graph_of(build, (1, "c", 2, 3, "w")), tmp_path, c=16, w=5)
