"""Cases for convolutions and pools."""

import numpy as np

from tests.cases.building import Stored, integers, rand, single
from tests.cases.oracles import conv, deconv, pad_hw

X = rand(1, 2, 4, 9, 11)
SPATIAL = (0, 2, 3)


def cases():
    for family in (_convolutions, _transposed, _pools):
        yield from family()


def _convolutions():
    variants = {
        "plain": ((5, 4, 3, 2), {}),
        "pointwise": ((19, 4, 1, 1), {}),
        "padded": ((5, 4, 3, 3), {"pads": [1, 0, 2, 3], "kernel_shape": [3, 3]}),
        "strided": ((5, 4, 3, 2), {"strides": [2, 3], "pads": [1, 1, 1, 1]}),
        "dilated": ((5, 4, 3, 2), {"dilations": [2, 3]}),
        "grouped": ((6, 2, 2, 3), {"group": 2}),
        "depthwise": ((4, 1, 3, 3), {"group": 4, "pads": [1, 1, 1, 1]}),
        "multiplier": ((8, 1, 3, 2), {"group": 4}),
        "valid": ((5, 4, 3, 2), {"auto_pad": "VALID", "strides": [2, 2]}),
        "same-upper": ((5, 4, 4, 2), {"auto_pad": "SAME_UPPER", "strides": [2, 1]}),
        "same-lower": ((5, 4, 4, 2), {"auto_pad": "SAME_LOWER", "strides": [1, 3]}),
        "same-wide-stride": ((5, 4, 1, 2), {"auto_pad": "SAME_UPPER", "strides": [2, 3]}),
    }
    for name, (shape, attributes) in variants.items():
        operands = X, Stored(rand(2, *shape)), Stored(rand(3, shape[0]))
        yield f"Conv-{name}", single("Conv", *operands, stretch=SPATIAL, **attributes)
    yield "Conv-1d", single("Conv", X[:, :, 0], Stored(rand(4, 3, 4, 5)), pads=[2, 1], strides=[2], stretch=(2,))
    yield "Conv-3d", single("Conv", rand(5, 1, 2, 4, 5, 6), Stored(rand(6, 3, 2, 2, 3, 1)), pads=[1, 0, 0, 0, 1, 2])
    yield "Conv-no-batch", single("Conv", X[:0], Stored(rand(7, 5, 4, 3, 2)))
    yield "Conv-one-cell", single("Conv", X[:, :, :1, :1], Stored(rand(8, 5, 4, 3, 3)), pads=[1, 1, 1, 1])
    yield "Conv-fed-weights", single("Conv", X, rand(9, 1, 4, 1, 1), rand(10, 1)).with_fixed("x1")
    weights = rand(11, 3, 4, 2, 2)
    spread = np.zeros((3, 4, 3, 4), np.float32)
    spread[:, :, ::2, ::3] = weights
    attributes = {"auto_pad": "SAME_UPPER", "dilations": [2, 3], "expected": conv(X, spread, (1, 1, 1, 2))}
    yield "Conv-same-dilated", single("Conv", X, Stored(weights), **attributes)


def _transposed():
    x = X[:, :, :3, :5]
    variants = {
        "plain": {},
        "strided": {"strides": [2, 3], "pads": [1, 0, 0, 1]},
        "dilated": {"dilations": [2, 3]},
        "output-padding": {"strides": [2, 3], "output_padding": [1, 2]},
        "grouped": {"strides": [2, 2], "group": 2},
        "same-upper": {"strides": [2, 1], "auto_pad": "SAME_UPPER"},
        "same-lower": {"strides": [2, 1], "auto_pad": "SAME_LOWER"},
    }
    weights = Stored(rand(12, 4, 3, 3, 2))
    for name, attributes in variants.items():
        bias = Stored(rand(13, 3 * attributes.get("group", 1)))
        yield f"ConvTranspose-{name}", single("ConvTranspose", x, weights, bias, stretch=SPATIAL, **attributes)
    yield "ConvTranspose-smaller", single("ConvTranspose", x, weights, strides=[2, 2], output_shape=[6, 9])
    expected = pad_hw(deconv(x, weights.array, 3), 0, 0, 2, 1)
    case = single("ConvTranspose", x, weights, strides=[3, 3], output_shape=[11, 15], expected=expected)
    yield "ConvTranspose-larger", case
    yield "ConvTranspose-1d", single("ConvTranspose", X[:, :, 0], Stored(rand(14, 4, 2, 4)), strides=[2], pads=[1, 1])


def _pools():
    variants = {
        "plain": {},
        "strided": {"strides": [2, 3], "pads": [1, 0, 2, 1]},
        "dilated": {"dilations": [2, 3]},
        "ceil": {"strides": [2, 2], "ceil_mode": 1},
        "ceil-padded": {"strides": [3, 2], "pads": [1, 1, 1, 1], "ceil_mode": 1},
        "ceil-wide-stride": {"strides": [4, 4], "ceil_mode": 1},
        "valid": {"auto_pad": "VALID", "strides": [2, 2]},
        "same-upper": {"auto_pad": "SAME_UPPER", "strides": [2, 1]},
        "same-lower": {"auto_pad": "SAME_LOWER", "strides": [2, 2]},
    }
    for name, variant in variants.items():
        attributes = {"kernel_shape": [3, 2], "stretch": SPATIAL, "opset": 22, **variant}
        yield f"MaxPool-{name}", single("MaxPool", X, **attributes)
        yield f"AveragePool-{name}", single("AveragePool", X, **attributes)
        yield f"AveragePool-counted-{name}", single("AveragePool", X, count_include_pad=1, **attributes)
        yield f"LpPool-{name}", single("LpPool", X, **attributes)
    for kind in ("MaxPool", "AveragePool"):
        yield f"{kind}-1d", single(kind, X[0], kernel_shape=[4], strides=[3], pads=[2, 1])
        yield f"{kind}-3d", single(kind, rand(15, 1, 2, 4, 5, 6), kernel_shape=[2, 3, 2], strides=[1, 2, 3])
        yield f"{kind}-opset7", single(kind, X, kernel_shape=[2, 3], pads=[1, 1, 0, 2], opset=7)
    yield "LpPool-3", single("LpPool", X, kernel_shape=[2, 2], p=3)
    negative = integers(16, -128, 0, 1, 2, 4, 5, dtype=np.int8)
    yield "MaxPool-int8", single("MaxPool", negative, kernel_shape=[2, 2], pads=[1, 1, 1, 1])
