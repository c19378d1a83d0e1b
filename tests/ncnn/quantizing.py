"""Quantized graphs, built by hand."""

import numpy as np

from netfold import ops
from tests.ncnn.running import random

STEP = 1 / 32


def grid(b, scale, zero, dtype):
    return b.constant(np.array(scale, np.float32)), b.constant(np.array(zero, dtype))


def quantized(b, x, scale=STEP, zero=0, dtype=np.int8):
    return b.emit(ops.Quantize(), x, *grid(b, scale, zero, dtype))


def dequantized(b, x, scale=STEP, zero=0):
    return b.emit(ops.Dequantize(), x, *grid(b, scale, zero, x.dtype))


def rounded(b, x, scale=STEP, zero=0, dtype=np.int8):
    return dequantized(b, quantized(b, x, scale, zero, dtype), scale, zero)


def weights(b, *shape, axis=0):
    """Random int8, with unequal scales along `axis` unless that is None. Sums over them are of the order of 1."""
    integers = np.clip(np.rint(random(*shape) * 50), -127, 127).astype(np.int8)
    count = () if axis is None else (shape[axis],)
    scales = np.random.default_rng(0).uniform(0.5, 1.5, count) / 50 / np.sqrt(integers.size / shape[axis or 0])
    return b.emit(ops.Dequantize(axis or 0), b.constant(integers), *grid(b, scales, np.zeros(count), np.int8))


def convolved(b, x, outputs, window=(3, 3), stride=1, dilation=1, groups=1, axis=0, bias=True):
    rank = len(window)
    conv = ops.Conv((stride,) * rank, (dilation,) * rank, tuple((size // 2, size // 2) for size in window), groups)
    y = b.emit(conv, x, weights(b, outputs, x.shape[1] // groups, *window, axis=axis))
    return b.add(y, b.constant(random(outputs, *(1,) * rank))) if bias else y


def layers(folder):
    """The kind and the parameters of each line of the file."""
    lines = [line.split() for line in (folder / "model.param").read_text().splitlines()[2:]]
    return [(words[0], dict(word.split("=") for word in words[2:] if "=" in word)) for words in lines]


def scale_terms(folder):
    return [int(parameters.get("8", 0)) for kind, parameters in layers(folder) if "Conv" in kind or "Inner" in kind]
