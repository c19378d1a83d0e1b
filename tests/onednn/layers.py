"""Small graphs of one layer each."""

import numpy as np

from netfold import ops

ONES, NONE, BORDER = (1, 1), ((0, 0),) * 2, ((1, 1),) * 2
RELU = ops.Activation("relu")


def numbers(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def graph_of(layer, shape):
    b = ops.GraphBuilder()
    return b.finish({"y": layer(b, b.input("x", "float32", shape))})


def conv(b, x, groups=1):
    return b.emit(ops.Conv(ONES, ONES, BORDER, groups), x, b.constant(numbers(32, 32 // groups, 3, 3) / 16))


def block(b, x):
    """A primitive with post-ops, and then a generated kernel."""
    y = b.emit(RELU, b.add(b.add(conv(b, x), b.constant(numbers(1, 32, 1, 1))), x))
    return b.emit(ops.Pool((2, 2), ONES, NONE, "max", (2, 2), NONE), y)


def primitives(program, feeds):
    return [step.kernel for step in program.describe(feeds).steps if step.primitive]
