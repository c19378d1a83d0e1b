"""oneDNN takes some broadcasts and then reads the wrong elements, above all beside axes of size 1.

All sizes are free, so that one program meets many shapes.
"""

import itertools
from random import Random

import numpy as np
import pytest

import netfold as nf
from netfold import ops
from netfold.ir import dims, symbol
from tests.onednn.layers import BORDER, NONE, ONES, numbers

pytestmark = pytest.mark.full
SIZES, SHAPES = (1, 1, 2, 5, 7, 16, 35), 12
N, C, H, W, K = map(symbol, "nchwk")


def binary(shape):
    return lambda b, new: new(shape)


def windowed(op, *weights):
    def layer(b, new):
        x = b.transpose(new((N, H, W, 20)), (0, 3, 1, 2))
        return b.emit(op, x, *([b.constant(numbers(*weights) / 8)] if weights else []))

    return layer


LAYERS = {
    "binary": binary((N, C, H)),
    "binary_4": binary((N, C, H, W)),
    "matmul": lambda b, new: b.emit(ops.MatMul(), new((H, K)), new((K, W))),
    "shared": lambda b, new: b.emit(ops.MatMul(), new((N, H, 9)), b.constant(numbers(9, 20))),
    "heads": lambda b, new: b.emit(
        ops.MatMul(), b.transpose(new((N, H, C, K)), (0, 2, 1, 3)), b.transpose(new((N, W, C, K)), (0, 2, 3, 1))
    ),
    "conv": windowed(ops.Conv(ONES, ONES, BORDER), 24, 20, 3, 3),
    "pointwise": windowed(ops.Conv(ONES, ONES, NONE), 24, 20, 1, 1),
    "depthwise": windowed(ops.Conv(ONES, ONES, BORDER, 20), 20, 1, 3, 3),
    "grouped": windowed(ops.Conv(ONES, ONES, BORDER, 2), 6, 10, 3, 3),
    "transposed": windowed(ops.ConvTranspose((2, 2), ONES, NONE), 20, 6, 2, 2),
    "pool": windowed(ops.Pool(ONES, ONES, BORDER, "average", (3, 3), NONE)),
}


@pytest.mark.parametrize("name", LAYERS)
def test_two_operands_after_a_layer(name, seed=0):
    b, random, inputs = ops.GraphBuilder(), Random(f"{name} {seed}"), []

    def new(shape):
        inputs.append(b.input(str(len(inputs)), "float32", shape))
        return inputs[-1]

    outputs = {}
    for index in range(3):
        y = LAYERS[name](b, new)
        channels = 1 if y.rank == 4 and name != "heads" else y.rank - 1
        usual = [(), (channels,), range(y.rank)]
        any_axes = random.choice(list(itertools.combinations(range(y.rank), random.randint(1, y.rank - 1))))
        for function, axes in (("mul", random.choice([*usual, any_axes])), ("add", usual[index])):
            y = b.pointwise(function, y, new(tuple(size if at in axes else 1 for at, size in enumerate(y.shape))))
        outputs[str(index)] = y
    graph = b.finish(outputs)
    program, reference = nf.compile(graph, "onednn", threads=1 + seed % 2), nf.compile(graph, "ref")
    for _ in range(SHAPES):
        sizes = {letter: random.choice(SIZES[:4] if letter == "n" else SIZES) for letter in "nchwk"}
        feeds = {x.name: numbers(*(dims.evaluate(size, sizes) for size in x.shape)) + int(x.name) / 8 for x in inputs}
        for output, (actual, expected) in enumerate(zip(program.run(feeds).values(), reference.run(feeds).values())):
            np.testing.assert_allclose(actual, expected, 1e-4, 1e-3, err_msg=f"{output} at {sizes}")


def test_a_broadcast_post_op_after_a_single_number():
    b, feeds = ops.GraphBuilder(), {"x": numbers(7, 5, 1), "scale": numbers(1, 1, 1), "shift": numbers(1, 5, 1)}
    x, scale, shift = (b.input(name, "float32", array.shape) for name, array in feeds.items())
    program = nf.compile(b.finish({"y": b.add(b.mul(x, scale), shift)}), "onednn")
    np.testing.assert_allclose(program.run(feeds)["y"], feeds["x"] * feeds["scale"] + feeds["shift"], 1e-5, 1e-6)
