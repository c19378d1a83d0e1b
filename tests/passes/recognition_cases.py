"""For each rule that recognises an op: the spellings where it fires, and lookalikes where it must not."""

import math

import numpy as np

from netfold import ops


def gated(b, x, curve, half=0.5):
    if b.pick(True, True, False):
        return b.bracketed("mul", x, half, b.bracketed("add", curve, 1))
    return b.mul(x, b.add(half, b.mul(curve, half)))


def gelu(b, half=0.5, root=2, leak=False):
    x = b.x()
    curve = b.call("erf", b.pick(b.div(x, math.sqrt(root)), b.mul(math.sqrt(1 / root), x)))
    return (gated(b, x, curve, half), curve) if leak else gated(b, x, curve, half)


def gelu_tanh(b, cubic=0.044715):
    x, slope = b.x(), math.sqrt(2 / math.pi)
    inner = b.pick(
        b.mul(slope, b.add(x, b.mul(b.pointwise("pow", x, 3), cubic))),
        b.mul(b.add(b.bracketed("mul", cubic, x, x, x), x), slope),
        b.bracketed("mul", slope, x, b.add(1, b.bracketed("mul", cubic, x, x))),
        b.mul(x, b.add(slope, b.bracketed("mul", slope * cubic, x, x))),
        b.add(b.mul(x, slope), b.bracketed("mul", slope * cubic, x, x, x)),
    )
    return gated(b, x, b.call("tanh", inner))


def relu6(b, x):
    return b.pick(b.call("clip", x, 0.0, 6.0), b.min(b.max(x, 0), 6))


def over_root(b, numerator, variance):
    safe = b.add(variance, 1e-3)
    root, gain = b.call("sqrt", safe), b.weights(numerator.shape[-1])
    reciprocal = b.pick(b.div(1, root), b.pointwise("pow", safe, -0.5))
    return b.pick(b.div(numerator, root), b.mul(reciprocal, numerator), b.mul(numerator, b.mul(reciprocal, gain)))


def mean(b, x, axis):
    """Either directly, or as a scaled sum that drops its axis and gets it back."""
    by_sum = b.unsqueeze(b.mul(b.reduce("sum", x, [axis], keep_axes=False), 1 / x.shape[axis]), [axis])
    return b.pick(b.reduce("mean", x, [axis]), by_sum)


def rms_norm(b, x, axis=-1, power=2):
    return over_root(b, x, mean(b, b.pointwise("pow", x, power), axis))


def layer_norm(b, axis, variance_axis=None):
    x = b.x(b.size(), 6, 6)
    return rms_norm(b, b.sub(x, mean(b, x, axis)), variance_axis or axis)


def layer_norm_from_moments(b, axis, square_axis=None):
    x = b.x(b.size(), 6, 6)
    centre = mean(b, x, axis)
    variance = b.sub(mean(b, b.mul(x, x), square_axis or axis), b.mul(centre, centre))
    return over_root(b, b.sub(x, centre), b.pick(variance, b.max(0, variance)))


def misaligned_layer_norm(b):
    x = b.x(4, 4)
    return rms_norm(b, b.sub(x, b.reduce("mean", x, [1], keep_axes=False)))


def softmax(b, peak_axis, axis, log=False):
    x = b.x(b.size(), 4, 4)
    shifted = x if peak_axis is None else b.sub(x, b.max(-np.inf, b.reduce("max", x, [peak_axis])))
    powers = b.call("exp", shifted)
    total = b.reduce("sum", powers, [axis])
    if log:
        return b.sub(shifted, b.call("log", total))
    return b.pick(b.div(powers, total), b.mul(powers, b.div(1, total)))


def one_hot_product(b, count=5, first=0, poison=None):
    ids = b.fed(b.random.integers(-count - 2, count + 3, (3, 7, 1)).astype(dtype := b.pick(np.int32, np.int64)))
    matrix = b.random.standard_normal((count, 4)).astype(np.float32)
    matrix[1, 1] = -0.0 if poison is None else poison
    classes = b.cast(b.add(b.iota(count), first), dtype)
    return b.matmul(b.cast(b.pointwise("equal", ids, classes), np.float32), b.constant(matrix))


def looked_up(b, rows=5):
    return b.gather(b.weights(rows, 4), b.fed(b.random.integers(-5, 5, (3, 4))), 0)


def repeated_heads(b, tiled=False, repeats_values=True):
    batch, keys = b.size(1, 2), b.size()

    def repeated(width):
        once = b.unsqueeze(b.x(batch, 2, keys, width), [1 if tiled else 2])
        return b.reshape(
            b.broadcast(once, (batch, *((3, 2) if tiled else (2, 3)), keys, width)), (batch, 6, keys, width)
        )

    values = repeated(5) if repeats_values else b.x(batch, 6, keys, 5)
    return b.emit(ops.Attention(), b.x(batch, 6, 3, 4), repeated(4), values)


CASES = {
    "share_repeated_heads": (
        [repeated_heads],
        [lambda b: repeated_heads(b, tiled=True), lambda b: repeated_heads(b, repeats_values=False)],
    ),
    "recognise_gelu": (
        [gelu],
        [lambda b: gelu(b, half=0.501), lambda b: gelu(b, root=3), lambda b: gelu(b, leak=True)],
    ),
    "recognise_gelu_tanh": ([gelu_tanh], [lambda b: gelu_tanh(b, 0.0447)]),
    "recognise_silu": (
        [
            lambda b: b.bracketed("mul", x := b.x(), b.call("sigmoid", x)),
            lambda b: b.div(x := b.x(), b.add(1, b.call("exp", b.call("neg", x)))),
        ],
        [
            lambda b: b.mul(b.x(6), b.call("sigmoid", b.x(6))),
            lambda b: b.mul(x := b.x(), b.call("sigmoid", b.mul(x, 2))),
        ],
    ),
    "recognise_hard_sigmoid": (
        [
            lambda b: b.div(relu6(b, b.add(b.x(), 3)), 6),
            lambda b: b.max(b.min(b.add(b.mul(b.x(), 0.2), 0.5), 1), 0),
        ],
        [
            lambda b: b.div(relu6(b, b.add(b.x(), 2)), 6),
            lambda b: b.div(b.min(b.max(b.add(b.x(dtype=int), 3), 0), 6), 6),
        ],
    ),
    "recognise_hard_swish": (
        [
            lambda b: b.bracketed("mul", x := b.x(), relu6(b, b.add(x, 3)), 1 / 6),
            lambda b: b.div(b.mul(x := b.x(), relu6(b, b.add(x, 3))), 6),
            lambda b: b.mul(x := b.x(), b.call("hard_sigmoid", x, 0.1666667, 0.5)),
        ],
        [lambda b: b.mul(x := b.x(), b.call("hard_sigmoid", x, 0.2, 0.5))],
    ),
    "recognise_rms_norm": (
        [lambda b: rms_norm(b, b.x(b.size(), 5, 6), b.pick(1, 2))],
        [
            lambda b: rms_norm(b, b.x(), power=4),
            lambda b: over_root(b, b.x(3, 6), mean(b, b.mul(x := b.x(3, 6), x), 1)),
        ],
    ),
    "recognise_layer_norm": (
        [lambda b: layer_norm(b, b.pick(1, 2))],
        [lambda b: layer_norm(b, 1, 2), misaligned_layer_norm],
    ),
    "recognise_layer_norm_from_moments": (
        [lambda b: layer_norm_from_moments(b, b.pick(1, 2))],
        [lambda b: layer_norm_from_moments(b, 1, 2)],
    ),
    "recognise_softmax": (
        [lambda b: softmax(b, axis := b.pick(0, 1, 2), axis)],
        [lambda b: softmax(b, 1, 2), lambda b: softmax(b, None, 2)],
    ),
    "recognise_log_softmax": ([lambda b: softmax(b, 1, 1, log=True)], [lambda b: softmax(b, 1, 2, log=True)]),
    "one_hot_product_as_gather": (
        [one_hot_product, lambda b: one_hot_product(b, count=3000)],
        [lambda b: one_hot_product(b, first=1), lambda b: one_hot_product(b, poison=b.pick(np.inf, np.nan))],
    ),
    "compute_on_table": (
        [
            lambda b: b.emit(ops.Activation("gelu"), b.add(looked_up(b), b.weights(4))),
            lambda b: b.sub(b.weights(4), looked_up(b)),
        ],
        [lambda b: b.add(looked_up(b), b.weights(4, 1)), lambda b: b.call("tanh", looked_up(b, 70000))],
    ),
}
