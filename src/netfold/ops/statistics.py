"""Vector norms, moments and other summaries along axes, spelt in reductions."""

from __future__ import annotations

import math
from collections.abc import Sequence

from netfold.ir import Value, dtypes
from netfold.ops.builder import GraphBuilder


def magnitude_power(b: GraphBuilder, x: Value, order: float) -> Value:
    """|x| to the power `order`."""
    if order == 2:
        return b.mul(x, x)
    return b.pointwise("abs", x) if order == 1 else b.pointwise("pow", b.pointwise("abs", x), order)


def root(b: GraphBuilder, x: Value, order: float) -> Value:
    return x if order == 1 else b.pointwise("sqrt", x) if order == 2 else b.pointwise("pow", x, 1 / order)


def norm(b: GraphBuilder, x: Value, axes: Sequence[int], order: float) -> Value:
    if math.isinf(order):
        return b.reduce("max" if order > 0 else "min", b.pointwise("abs", x), axes)
    if order == 0:
        return b.reduce("sum", b.cast(b.cast(x, dtypes.BOOL), x.dtype), axes)
    return root(b, b.reduce("sum", magnitude_power(b, x, order), axes), order)


def log_sum_exp(b: GraphBuilder, x: Value, axes: Sequence[int]) -> Value:
    """Shifted by the maximum against overflow, unless that is infinite and the difference would be NaN."""
    peak = b.reduce("max", x, axes)
    shift = b.select(b.less(b.pointwise("abs", peak), math.inf), peak, 0)
    return b.add(b.pointwise("log", b.reduce("sum", b.pointwise("exp", b.sub(x, shift)), axes)), peak)


def moments(b: GraphBuilder, x: Value, axes: tuple[int, ...]) -> tuple[Value, Value, Value]:
    """The mean, `x` less the mean, and the variance."""
    mean = b.reduce("mean", x, axes)
    centred = b.sub(x, mean)
    return mean, centred, b.reduce("mean", b.mul(centred, centred), axes)
