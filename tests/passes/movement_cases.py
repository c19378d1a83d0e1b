"""For each rule on moves and pads: the graphs where it fires, and those where it must not."""

import numpy as np

from netfold import ops
from netfold.ir import symbol


def shuffled(b, x):
    return b.transpose(x, b.pick((1, 0, 2), (2, 0, 1), (1, 2, 0), (2, 1, 0), (0, 2, 1)))


def unknown(b, size):
    """A symbolic size with this value, and an input that binds it."""
    name = f"m{len(b.bound)}"
    b.bound[name] = size
    return b.x(symbol(name)).shape[0]


def repeated(b):
    return b.broadcast(b.x(n := b.size(), 1, 6), (n, 4, 6))


def attention_keys(b):
    n = b.size()
    heads = b.transpose(b.reshape(b.x(1, n, 12), (1, n, 3, 4)), (0, 2, 1, 3))
    return b.reshape(b.transpose(b.reshape(heads, (3, n, 4)), (0, 2, 1)), (1, 3, 4, n))


def cut(b, x, axis=1):
    step = b.pick(1, 2, -1, -2)
    count = (x.shape[axis] - 1) // abs(step)
    return b.slice_axis(x, axis, 1 if step > 0 else x.shape[axis] - 1, count, step)


def joined(b, axis=1):
    return b.concat([b.x(4, 4), b.x(4, 4)], axis)


def gathered(b, indices, size=6):
    return b.gather(b.x(b.size(), size, 2), b.constant(indices), 1)


def image(b):
    return b.x(b.size(), 2, b.size(4, 6), b.size(4, 6))


def bordered(b, x, mode="constant", value=0, channels=(0, 0)):
    return b.pad(x, ((0, 0), channels, (1, b.pick(0, 1, -1)), (b.pick(0, 1), 1)), mode, value)


def padded(b, x, before, after, mode="constant", value=0):
    return b.pad(x, ((0, 0), (before, after)), mode, value)


CASES = {
    "drop_idle_move": (
        [lambda b: b.emit(b.pick(ops.Reshape, ops.Broadcast, ops.Assume)((x := b.x()).shape), x)],
        [lambda b: b.reshape(b.x(2, 3), (3, 2))],
    ),
    "merge_reshapes": (
        [lambda b: b.reshape(b.reshape(b.x(n := b.size(), 6), (n, 2, 3)), b.pick((n, 6), (6 * n,)))],
        [lambda b: b.reshape(b.transpose(b.reshape(b.x(6), (2, 3)), (1, 0)), (6,))],
    ),
    "merge_assumptions": (
        [lambda b: b.assume(b.assume(b.x(unknown(b, 3)), [unknown(b, 3)]), [3])],
        [lambda b: b.assume(b.x(unknown(b, 3)), [3])],
    ),
    "merge_transposes": (
        [lambda b: shuffled(b, shuffled(b, b.x(b.size(), 3, 3)))],
        [lambda b: shuffled(b, b.x(3, 3, 3))],
    ),
    "transpose_as_reshape": (
        [lambda b: b.transpose(b.x(b.size(), 1, 3), b.pick((1, 0, 2), (0, 2, 1)))],
        [lambda b: b.transpose(b.x(3, 1, 3), (2, 1, 0)), lambda b: b.transpose(b.x(unknown(b, 1), 3), (1, 0))],
    ),
    "transpose_before_reshape": (
        [attention_keys, lambda b: b.reshape(b.transpose(b.reshape(b.x(2, 3, 4), (6, 2, 2)), (1, 2, 0)), (4, 2, 3))],
        [lambda b: b.reshape(b.transpose(b.reshape(b.x(6, 4), (2, 3, 4)), (1, 0, 2)), (6, 4))],
    ),
    "sink_move_below_elementwise": (
        [
            lambda b: b.call("tanh", b.sub(b.weights(3), shuffled(b, b.x(3, 3, 3)))),
            lambda b: b.add(b.reshape(b.x(n := b.size(), 6), (n, 2, 3)), b.weights(2, 3)),
            lambda b: b.sub(b.transpose(b.x(2, 3), (1, 0)), b.transpose(b.x(2, 3), (1, 0))),
        ],
        [
            lambda b: b.add(b.reshape(b.x(n := b.size(), 6), (n, 2, 3)), b.weights(3)),
            lambda b: b.add(b.transpose(b.x(3, 3, 3), (1, 0, 2)), b.transpose(b.x(3, 3, 3), (0, 2, 1))),
            lambda b: (moved := shuffled(b, b.x(3, 3, 3)), b.call("tanh", moved)),
            lambda b: b.cast(shuffled(b, b.x(3, 3, 3, dtype=np.uint8)), np.float32),
        ],
    ),
    "merge_broadcasts": (
        [
            lambda b: b.broadcast(b.broadcast(b.x(1, 1, 6), (1, 4, 6)), (unknown(b, 2), 4, 6)),
            lambda b: b.assume(b.broadcast(b.x(1, m := unknown(b, 2)), (unknown(b, 3), m)), (3, 2)),
        ],
        [repeated],
    ),
    "reshape_before_broadcast": (
        [lambda b: b.reshape(x := repeated(b), (x.shape[0], 2, 2, 1, 3, 2))],
        [lambda b: b.reshape(x := repeated(b), (x.shape[0], *b.pick((24,), (6, 4))))],
    ),
    "transpose_before_broadcast": ([lambda b: shuffled(b, repeated(b))], [lambda b: shuffled(b, b.x(2, 3, 4))]),
    "slice_before_broadcast": ([lambda b: cut(b, repeated(b), b.pick(1, 2))], [lambda b: cut(b, b.x())]),
    "compute_before_broadcast": (
        [lambda b: b.call("exp", repeated(b)), lambda b: b.sub(b.weights(6), repeated(b))],
        [lambda b: b.add(repeated(b), b.weights(4, 1))],
    ),
    "drop_whole_slice": (
        [lambda b: b.slice(x := b.x(b.size(), 1), (0, 0), x.shape, (1, -1))],
        [lambda b: b.slice_axis(b.x(), 1, 5, 6, -1)],
    ),
    "merge_slices": (
        [lambda b: cut(b, cut(b, b.x(3, b.size(9, 14))))],
        [lambda b: cut(b, b.call("exp", cut(b, b.x(3, 12))))],
    ),
    "slice_one_concat_operand": (
        [lambda b: b.slice_axis(joined(b), 1, *b.pick((0, 4), (5, 2, 2), (7, 4, -1)))],
        [lambda b: b.slice_axis(joined(b), 1, *b.pick((1, 4), (4, 2, -1)))],
    ),
    "drop_empty_concat_operands": (
        [lambda b: b.concat([b.x(0, 6), b.x(), b.x()], 0), lambda b: b.concat([b.x(0, 6), b.x(0, 6)], 0)],
        [lambda b: b.concat([b.x(unknown(b, 0), 6), b.x()], 0), lambda b: b.concat([b.x(0, 2), b.x(0, 3)], 1)],
    ),
    "flatten_concats": (
        [lambda b: b.concat([b.x(4, b.size()), joined(b), joined(b)], 1)],
        [
            lambda b: b.concat([joined(b), joined(b)], 0),
            lambda b: (b.concat([x := joined(b), b.x(4, 1)], 1), b.call("exp", x)),
        ],
    ),
    "gather_as_slice": (
        [
            lambda b: gathered(b, b.pick(2, -1, [1, 3, 5], [-1, -2], [[0, 1], [2, 3]]), b.size(6, 8)),
            lambda b: gathered(b, [-2, 5]),
        ],
        [lambda b: gathered(b, b.pick([0, 1, 3], [2, 2])), lambda b: gathered(b, [-1, 0, 1], unknown(b, 6))],
    ),
    "fold_pad_into_conv": (
        [lambda b: b.conv(bordered(b, image(b)), b.weights(3, 2, 3, 3), padding=((0, 2), (1, 0)))],
        [
            lambda b: b.conv(bordered(b, image(b), *b.pick(("edge",), ("constant", 2))), b.weights(3, 2, 3, 3)),
            lambda b: b.conv(bordered(b, image(b), channels=(1, 0)), b.weights(3, 3, 3, 3)),
        ],
    ),
    "fold_pad_into_average_pool": (
        [lambda b: b.pool("average", bordered(b, image(b)))],
        [lambda b: b.pool("average", bordered(b, image(b), "edge"))],
    ),
    "fold_pad_into_max_pool": (
        [
            lambda b: b.pool("max", bordered(b, image(b), value=-np.inf)),
            lambda b: b.pool("max", bordered(b, image(b), b.pick("edge", "reflect", "symmetric"))),
            lambda b: b.pool("max", bordered(b, b.call("relu", image(b)))),
            lambda b: b.pool("max", bordered(b, b.x(1, 1, 4, 4, dtype=np.uint8))),
        ],
        [
            lambda b: b.pool("max", bordered(b, image(b), value=b.pick(0, -3e38, np.nan))),
            lambda b: b.pool("max", bordered(b, image(b), "wrap")),
            lambda b: b.pool("max", bordered(b, b.call("relu", image(b))), (1, 1)),
            lambda b: b.pool("max", bordered(b, b.call("relu", image(b)), value=1)),
        ],
    ),
    "crop_as_slice": (
        [lambda b: padded(b, b.x(), -1, -2, b.pick("constant", "wrap"))],
        [lambda b: padded(b, b.x(), 1, -1)],
    ),
    "merge_pads": (
        [lambda b: padded(b, padded(b, b.x(), 1, 2, mode := b.pick("constant", "edge")), 2, -3, mode)],
        [
            lambda b: padded(b, padded(b, b.x(), 1, 1), 1, 1, value=b.pick(1, -0.0)),
            lambda b: padded(b, padded(b, b.x(), 1, 1, "reflect"), 1, 1, "reflect"),
            lambda b: padded(b, padded(b, b.x(), -1, 1), 1, 0),
        ],
    ),
    "merge_slice_into_pad": (
        [lambda b: padded(b, b.slice_axis(b.x(), 1, 2, 4), 0, 2, b.pick("constant", "reflect", "wrap"))],
        [lambda b: padded(b, b.slice_axis(b.x(), 1, *b.pick((2, 4), (0, 3, 2))), 1, 0)],
    ),
    "merge_pad_into_slice": (
        [lambda b: b.slice_axis(padded(b, b.x(), 2, 2, b.pick("constant", "reflect")), 1, 1, 7)],
        [lambda b: b.slice_axis(padded(b, b.x(), 2, 2, "wrap"), 1, 0, 4), lambda b: cut(b, b.x())],
    ),
}
