"""Activations, and the layers that do nothing at inference."""

from math import inf, nan

import torch.nn.functional as F

from tests.torch_cases.building import (
    IMAGE,
    IMAGES,
    ROWS,
    SIGNAL,
    TOKENS,
    VOLUME,
    exactly,
    expression,
    floats,
    functional,
    layer,
    weight,
)

WIDE = floats(1, 3, 5, 7, scale=4)

for name in ("ReLU", "ReLU6", "ELU", "SELU", "CELU", "GELU", "SiLU", "Mish", "Sigmoid", "Tanh", "LeakyReLU", "RReLU"):
    layer(name, WIDE)
    functional("leaky_relu" if name == "LeakyReLU" else name.lower(), WIDE)
for name in (
    "Hardshrink",
    "Hardsigmoid",
    "Hardswish",
    "Hardtanh",
    "LogSigmoid",
    "Softplus",
    "Softshrink",
    "Softsign",
    "Tanhshrink",
):
    layer(name, WIDE)
    functional(name.lower(), WIDE)

layer("ReLU-in_place", IMAGES, inplace=True)
layer("ELU-alpha", WIDE, 0.6)
layer("CELU-alpha", WIDE, 1.7)
layer("GELU-tanh", TOKENS, "tanh")
layer("LeakyReLU-steep", WIDE, 1.5)
layer("Hardtanh-limits", WIDE, -2.0, 0.5)
layer("Softplus-beta", WIDE, 2.5)
layer("Softplus-low_threshold", WIDE, 0.5, 1.0)
layer("Threshold", WIDE, 0.5, -2.0)
functional("threshold", WIDE, -1.0, 3.0)
layer("PReLU", WIDE)
layer("PReLU-channels", IMAGE, 4)
layer("PReLU-rows", ROWS, 10)
functional("prelu", SIGNAL, weight(4))
layer("GLU", TOKENS)
functional("glu", IMAGE, 1)

layer("Softmax", ROWS, 1)
layer("Softmax-height", IMAGE, -2)
layer("Softmax2d", IMAGE)
layer("Softmin", TOKENS, -1)
layer("LogSoftmax", TOKENS, 2)
functional("softmax", TOKENS, -1)
functional("softmax-batch", floats(3, 5), 0)
functional("softmax-scalar", floats(), 0)
functional("softmin", SIGNAL, 1)
functional("log_softmax", IMAGE, 1)

layer("Identity", IMAGE)
for name, function, x in [
    ("Dropout", "dropout", TOKENS),
    ("Dropout1d", "dropout1d", SIGNAL),
    ("Dropout2d", "dropout2d", IMAGE),
    ("Dropout3d", "dropout3d", VOLUME),
    ("AlphaDropout", "alpha_dropout", ROWS),
    ("FeatureAlphaDropout", "feature_alpha_dropout", IMAGE),
]:
    layer(name, x)
    functional(function, x, training=False)

_KEEPING_NAN = (
    F.relu,
    F.relu6,
    F.elu,
    F.leaky_relu,
    F.hardsigmoid,
    F.softplus,
    F.softshrink,
    F.hardshrink,
    F.logsigmoid,
)
expression(
    "activations-special_values",
    lambda x: [F.threshold(x, 0.5, 2.0), *(function(x) for function in _KEEPING_NAN)],
    exactly([[nan, inf, -inf, 0.0, 0.5, -0.5, 30.0, -30.0]]),
)
