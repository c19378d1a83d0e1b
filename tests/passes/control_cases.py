"""For each rule on branches and loops: the graphs where it fires, and those where it must not."""

import numpy as np

from netfold import ops


def branch(b, flag, weights):
    x = b.x()
    graphs = []
    for function in ("mul", "sub"):
        inner = ops.GraphBuilder()
        operands = [inner.input(name, value.dtype, value.shape) for name, value in (("x", x), ("weights", weights))]
        graphs.append(inner.finish({"y": inner.pointwise(function, *operands)}))
    return b.emit(ops.If(*graphs), flag, x, weights)


def fed_flag(b):
    return b.fed(np.array(b.pick(True, False)))


def loop(b, weights):
    x, body = b.x(), ops.GraphBuilder()
    body.input("index", np.int64, ())
    product = body.matmul(body.input("x", x.dtype, x.shape), body.input("weights", weights.dtype, weights.shape))
    op = ops.Loop(body.finish({"flag": body.constant(True), "x": product}), 1, (x.type,))
    return b.emit(op, b.constant(2, np.int64), b.constant(True), x, weights)


CASES = {
    "inline_known_branch": (
        [lambda b: branch(b, b.constant(b.pick(True, False)), b.x(6))],
        [lambda b: branch(b, fed_flag(b), b.weights(6))],
    ),
    "move_constants_inside": (
        [lambda b: branch(b, fed_flag(b), b.weights(6)), lambda b: loop(b, b.weights(6, 6))],
        [lambda b: branch(b, fed_flag(b), b.x(6)), lambda b: loop(b, b.x(6, 6))],
    ),
}
