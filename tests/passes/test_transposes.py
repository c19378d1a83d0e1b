"""Transposes cancel across whole regions, and never multiply."""

import numpy as np
import pytest

from netfold import ops
from netfold.ir import dims
from netfold.passes import optimise
from netfold.passes.transposes import cancel_transposes
from tests.passes.drawing import Draw, labels

TO_FIRST, TO_LAST = (0, 3, 1, 2), (0, 2, 3, 1)


def network(b, last):
    """A small network with every kind of joint, whose channels are last or first between its convolutions."""
    channel, spatial = (3, (1, 2)) if last else (1, (2, 3))

    def arranged(batch, channels, *sides):
        return (batch, *sides, channels) if last else (batch, channels, *sides)

    def conv(x, channels, taps=1):
        x = b.transpose(x, TO_FIRST) if last else x
        y = b.conv(x, b.weights(channels, x.shape[1], taps, taps))
        y = b.transpose(y, TO_LAST) if last else y
        shape = arranged(1, channels, 1, 1)
        return b.add(b.mul(b.add(y, b.weights(*shape)), b.weights(*shape)), b.weights(*shape))

    def padded(x, mode="constant"):
        return b.pad(x, arranged((0, 0), (0, 0), (1, 1), (0, 2)), mode)

    x = b.fed(b.random.standard_normal((2, 3, 6, 5), np.float32) / 9)
    y = b.call("relu", conv(padded(b.transpose(x, TO_LAST) if last else x), 4, 3))
    y = b.add(y, conv(padded(y, "reflect"), 4, 3))
    y = b.mul(y, b.call("sigmoid", conv(b.reduce("mean", y, spatial), 4)))
    y = b.concat([conv(b.slice_axis(y, channel, 0, 2), 3), b.slice_axis(y, channel, 2, 2)], channel)
    y = b.gather(b.emit(ops.LayerNorm(spatial, 1e-3), y), b.constant([0, 3, 1, 4, 2]), channel)
    y = b.emit(ops.Resize(arranged(2, 5, 12, 10), arranged((1, 1), (1, 1), (2, 1), (2, 1))), y)
    return b.reduce("mean", conv(y, 7), spatial, keep_axes=False)


def test_a_channels_last_network_becomes_its_twin():
    first, last = (labels(b.check(network(b, last))[0]) for b, last in ((Draw(2), False), (Draw(2), True)))
    assert last == first and "transpose" not in last


def test_a_transpose_is_not_multiplied_at_a_fork():
    b = Draw(2)
    x = b.transpose(b.x(3, 5, 6), (2, 0, 1))
    parts = tuple(b.matmul(b.slice_axis(x, 0, start, 2), b.weights(5, 4)) for start in (0, 2, 4))
    assert labels(b.check(parts)[0])["transpose"] == 1


def test_a_norm_of_the_last_axis_stays_one():
    b = Draw(2)
    normal = b.emit(ops.LayerNorm((3,), 1e-3), b.transpose(b.x(2, 3, 4, 5), TO_LAST))
    graph, _ = b.check(b.transpose(normal, TO_FIRST))
    assert [node.op.axes for node in graph.nodes if isinstance(node.op, ops.LayerNorm)] == [(3,)]


def drawn_step(b, x, earlier):
    axis, order = int(b.random.integers(3)), b.random.permutation(3).tolist()
    alike = [value for value in earlier if value.shape == x.shape]
    fixed = isinstance(x.shape[axis], int)
    scale = b.constant(b.random.uniform(0.02, 0.1, x.shape[axis] if fixed else ()), np.float32)
    zero = b.full(scale.shape, 3, np.dtype(np.int8))
    return b.pick(
        *[lambda: b.transpose(x, order)] * 4,
        lambda: b.call("tanh", x),
        lambda: b.sub(x, b.pick(*alike)),
        lambda: b.sub(x, b.reduce("max", x, [axis])),
        lambda: b.concat([x, b.pick(*alike)], axis),
        lambda: b.pad(x, [(1, 0) if at == axis else (0, 0) for at in range(3)], b.pick("edge", "constant")),
        lambda: b.slice_axis(x, axis, x.shape[axis] - 1, x.shape[axis], -1),
        lambda: b.gather(x, b.constant([1, 0, 1]), axis),
        lambda: b.emit(ops.Softmax((axis,)), x),
        lambda: b.emit(ops.Dequantize(axis), b.emit(ops.Quantize(axis), x, scale, zero), scale, zero),
        lambda: b.matmul(x, b.weights(x.shape[-1], 3)) if isinstance(x.shape[-1], int) else x,
    )()


def moved_bytes(graph):
    results = (node.output for node in graph.nodes if isinstance(node.op, ops.Transpose))
    return sum(dims.estimate(value.type.size) * value.dtype.itemsize for value in results)


@pytest.mark.parametrize("seed", [seed for seed in range(150) if seed % 3])
def test_drawn_graphs_keep_their_results_and_move_no_more(seed):
    b = Draw(seed)
    values = [b.x(b.size(), 3, 4)]
    for _ in range(12):
        values.append(drawn_step(b, b.pick(*values[-2:]), values))
    results = (values[-1], b.pick(*values))
    b.check(results)
    before = optimise(b.graph(results), stop_after_stage="recognise")
    assert moved_bytes(cancel_transposes(before)) <= moved_bytes(before)
