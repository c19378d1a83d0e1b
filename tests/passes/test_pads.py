"""Random pads before random windows and beside each other."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from netfold import ops
from netfold.errors import GraphError
from netfold.ir import symbol
from netfold.ir.interpreter import evaluate_op
from tests.passes.drawing import Draw, labels

MODES = ("constant", "constant", "constant", "edge", "reflect", "symmetric", "wrap")
NONE = ((0, 0), (0, 0))


def pairs(b, count, *amounts):
    return tuple((b.pick(*amounts), b.pick(*amounts)) for _ in range(count))


def windowed(b, kind, x):
    window, strides, dilations = ((b.pick(*choices), b.pick(*choices)) for choices in [(1, 2, 3), (1, 2, 3), (1, 1, 2)])
    padding = pairs(b, 2, 0, 0, 1, 2)
    if kind == "conv":
        return b.emit(ops.Conv(strides, dilations, padding), x, b.weights(3, x.shape[1], *window))
    counted = tuple((b.pick(0, before), b.pick(0, after, after // 2)) for before, after in padding)
    return b.emit(ops.Pool(strides, dilations, padding, kind, window, counted if kind == "average" else NONE), x)


def valid_draws(count, build):
    """Skips the draws that make no valid graph, such as a window larger than its input."""
    for seed in range(count):
        b = Draw(seed)
        try:
            result = build(b)
        except GraphError:
            continue
        if all(guard.holds(b.bound) for guard in b.guards):
            yield b, result


@pytest.mark.parametrize("kind", ["conv", "max", "average"])
def test_a_pad_before_a_window_keeps_its_result(kind):
    def build(b):
        x = b.x(2, 2, b.size(1, 7), b.size(1, 7))
        x = b.pick(x, b.call("abs", x))
        amounts = b.pick(NONE, NONE, NONE, pairs(b, 2, 0, 0, 1, -1)) + pairs(b, 2, 0, 0, 1, 1, 2, -1)
        return windowed(b, kind, b.pad(x, amounts, b.pick(*MODES), b.pick(0, 0, -np.inf, -1, 1, np.nan)))

    pads_left = Counter(labels(b.check(result)[0])["pad"] for b, result in valid_draws(300, build))
    assert pads_left[0] > 20
    assert pads_left[1] > 20


@pytest.mark.parametrize("kind", ["max", "average"])
def test_a_pad_folds_exactly_when_the_pool_cannot_tell(kind):
    """The batch holds each basis vector, so equal results here mean equal results for any input of that sign."""
    verdicts = Counter()
    for seed in range(0, 800, 2):
        b = Draw(seed)
        size, positive = b.pick(3, 4, 5, 9, 30), b.pick(True, False)
        array = np.eye(size, dtype=np.float32)[:, None] + (1 if positive else -5)
        pad = ops.Pad((*NONE, (b.pick(0, 1, 2), b.pick(1, 2))), mode := b.pick(*MODES))
        pad = replace(pad, value=b.pick(0.0, -np.inf, 9.0)) if mode == "constant" else pad
        own, border = pairs(b, 1, 0, 1), pad.amounts[2]
        pool = ops.Pool((b.pick(1, 2, 3),), (b.pick(1, 1, 2),), own, kind, (b.pick(1, 2),), ((0, 0),))
        merged = ((own[0][0] + border[0], own[0][1] + border[1]),)
        folded = replace(pool, padding=merged, counted=(border,) if kind == "average" else pool.counted)
        expected, found = evaluate_op(pool, evaluate_op(pad, [array])), evaluate_op(folded, [array])
        unchanged = np.array_equal(expected, found, equal_nan=True)
        x = b.fed(array)
        graph, _ = b.check(b.emit(pool, b.emit(pad, b.call("relu", x) if positive else x)))
        assert ("pad" not in labels(graph)) == unchanged, (seed, pad, pool)
        verdicts[unchanged] += 1
    assert min(verdicts[True], verdicts[False]) > 40


def test_zeros_after_a_relu_stay_if_the_input_may_be_empty():
    def pads_left(lowest, window):
        b = Draw(1)
        b.bound["n"] = 4
        x = b.call("relu", b.x(1, 1, size := symbol("n", lowest), size))
        return labels(b.check(b.pool("max", b.pad(x, (*NONE, (1, 1), (1, 1))), (window, window)))[0])["pad"]

    assert (pads_left(0, 2), pads_left(1, 2), pads_left(0, 3)) == (1, 0, 0)


def test_runs_of_pads_and_slices_keep_their_result():
    def build(b):
        x, mode = b.x(b.size(1, 6), b.size(1, 6)), b.pick(*MODES)
        for _ in range(3):
            x = b.pad(x, pairs(b, 2, *b.pick((0, 0, 1, 4), (0, 0, -1, -2), (0, 0, 0, 2, -3))), mode, 7)
        return x

    fired = sum((b.check(result)[1] for b, result in valid_draws(600, build)), Counter())
    assert min(fired[name] for name in ("merge_pads", "merge_slice_into_pad", "crop_as_slice")) > 5
