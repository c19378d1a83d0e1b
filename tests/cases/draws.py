"""Random ops, through properties that hold whatever numbers are drawn."""

import numpy as np

from tests.cases.building import build, f32, op, rand, single


def rounded_moments(kind, like, mean, variance, /, **attributes):
    """The mean and the variance of 6,000 numbers, to the nearest integer."""
    source = op(kind, "x", "r", **attributes) if like else op(kind, "", "r", shape=[60, 100], **attributes)
    nodes = [source, op("ReduceMean", "r", "m", keepdims=0), op("Sub", "r m", "d"), op("Mul", "d d", "s")]
    nodes += [op("ReduceMean", "s", "v", keepdims=0), op("Round", "m", "mean"), op("Round", "v", "variance")]
    return build(nodes, {"x": rand(0, 60, 100)}, {}, {"mean": f32(mean), "variance": f32(variance)})


def cases():
    for like in ("", "Like"):
        yield f"normal{like}", rounded_moments(f"RandomNormal{like}", like, -3, 2, mean=-3.0, scale=2**0.5, seed=1.0)
        yield f"uniform{like}", rounded_moments(f"RandomUniform{like}", like, 5, 3, low=2.0, high=8.0)
    certain = f32([[0, 1, 1], [1, 0, 0]])
    yield "bernoulli", single("Bernoulli", certain, expected=certain.astype(bool), dtype=9)
    logits = f32([[-np.inf, 0, -np.inf], [-900, -800, 50]])
    yield "multinomial", single("Multinomial", logits, sample_size=4, expected=np.array([[1] * 4, [2] * 4], np.int32))
