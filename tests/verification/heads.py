"""Seeded models whose outputs mix scales, each with a mask of its small part."""

import numpy as np

from netfold import ops


def _features(b, random, rows, width):
    x = b.input("x", np.float32, (1, rows, 24))
    hidden = b.emit(ops.Activation("silu"), b.matmul(x, b.constant(random.normal(0, 0.3, (24, 96)), np.float32)))
    return b.matmul(hidden, b.constant(random.normal(0, 0.1, (96, width)), np.float32))


def detector(seed, bias=-2.0):
    """[1, 4 + classes, candidates], with boxes up to 640 and scores under 1."""
    b, random = ops.GraphBuilder(), np.random.default_rng(seed)
    logits = b.transpose(_features(b, random, 50, 64), (0, 2, 1))
    boxes = b.mul(b.pointwise("sigmoid", b.slice_axis(logits, 1, 0, 4)), 640)
    scores = b.pointwise("sigmoid", b.add(b.slice_axis(logits, 1, 4, 60), bias))
    return b.finish({"y": b.concat([boxes, scores], 1)}), np.arange(64)[:, None] >= 4


def untrained_detector(seed):
    """Its scores are near 1e-3."""
    return detector(seed, -7.0)


def detector_rows(seed):
    """[1, candidates, 6], scaled by column."""
    b, random = ops.GraphBuilder(), np.random.default_rng(seed)
    scales = b.constant([640, 640, 640, 640, 1, 79], np.float32)
    return b.finish({"y": b.mul(b.pointwise("sigmoid", _features(b, random, 30, 6)), scales)}), np.arange(6) == 4


def masked_logits(seed):
    """One row, of which most is suppressed."""
    b, random = ops.GraphBuilder(), np.random.default_rng(seed)
    allowed = random.random(400) < 0.2
    return b.finish(
        {"y": b.add(_features(b, random, 1, 400), b.constant(np.where(allowed, 0, -1e9), np.float32))}
    ), allowed


def embedding(seed, tokens=12):
    """With two outlier channels, as language models have."""
    b, random = ops.GraphBuilder(), np.random.default_rng(seed)
    gains = np.ones(128)
    gains[random.choice(128, 2, replace=False)] = 1e5
    return b.finish({"y": b.mul(_features(b, random, tokens, 128), b.constant(gains, np.float32))}), gains == 1


def pooled_embedding(seed):
    return embedding(seed, 1)


HEADS = (detector, untrained_detector, detector_rows, masked_logits, embedding, pooled_embedding)
