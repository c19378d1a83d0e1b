"""Reductions, running sums and products, and sorting."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, TypeAlias

from netfold.importers.torch.converters.operands import (
    aten,
    axes_of,
    axis_of,
    with_an_axis,
)
from netfold.importers.torch.table import Call, converts
from netfold.ir import Dim, DType, Value, dims, dtypes
from netfold.ops import (
    ArgReduce,
    Cumulative,
    GraphBuilder,
    TopK,
)
from netfold.ops.operands import precise
from netfold.ops.reduce import ReduceKind
from netfold.ops.statistics import log_sum_exp, moments, norm

Axes: TypeAlias = int | Sequence[int] | None

_KINDS: dict[str, ReduceKind] = {
    "sum": "sum",
    "mean": "mean",
    "prod": "prod",
    "amax": "max",
    "amin": "min",
    "max": "max",
    "min": "min",
}


def _axes(x: Value, axes: Axes) -> tuple[int, ...]:
    return axes_of(x, [axes] if isinstance(axes, int) else axes)


def _finished(b: GraphBuilder, call: Call, result: Value, axes: Sequence[int], keep: bool) -> Value:
    return b.cast(result if keep else b.squeeze(result, axes), call.dtype)


@converts(*aten("sum", "mean", "prod", "amax", "amin", "max.default", "min.default"))
def reduction(
    b: GraphBuilder, call: Call, x: Value, axes: Axes = None, keep: bool = False, *, dtype: DType | None = None
) -> Value:
    kind = _KINDS[call.op]
    if call.dtype == dtypes.BOOL:
        kind = "max" if kind in ("sum", "max") else "min"
    return b.reduce(kind, b.cast(x, call.dtype), _axes(x, axes), keep)


@converts("aten.any", "aten.all")
def quantifier(b: GraphBuilder, call: Call, x: Value, axes: Axes = None, keep: bool = False) -> Value:
    """Unlike elsewhere, an empty list of axes means none."""
    reduced = () if axes == [] else _axes(x, axes)
    return b.cast(b.reduce("max" if call.op == "any" else "min", b.cast(x, dtypes.BOOL), reduced, keep), call.dtype)


@converts("aten.var.correction", "aten.std.correction", "aten.var_mean.correction", "aten.std_mean.correction")
def variance(
    b: GraphBuilder, call: Call, x: Value, axes: Axes, *, correction: float | None, keepdim: bool
) -> list[Value]:
    reduced = _axes(x, axes)
    mean, _, spread = moments(b, precise(b, x), reduced)
    if correction != 0:
        count = b.scalar(dims.product(x.shape[axis] for axis in reduced), spread.dtype)
        spread = b.mul(spread, b.div(count, b.max(b.sub(count, 1 if correction is None else correction), 0)))
    results = b.pointwise("sqrt", spread) if call.op.startswith("std") else spread, mean
    return [_finished(b, call, result, reduced, keepdim) for result in results[: len(call.dtypes)]]


@converts("aten.var.dim", "aten.std.dim")
def variance_by_flag(b: GraphBuilder, call: Call, x: Value, axes: Axes, unbiased: bool, keep: bool) -> list[Value]:
    return variance(b, call, x, axes, correction=int(unbiased), keepdim=keep)


@converts("aten.linalg_vector_norm")
def vector_norm(
    b: GraphBuilder, call: Call, x: Value, order: float, axes: Axes, keep: bool, *, dtype: DType | None
) -> Value:
    reduced = _axes(x, axes)
    return _finished(b, call, norm(b, precise(b, b.cast(x, call.dtype)), reduced, order), reduced, keep)


@converts("aten.logsumexp")
def logsumexp(b: GraphBuilder, call: Call, x: Value, axes: Axes, keep: bool) -> Value:
    reduced = _axes(x, axes)
    return _finished(b, call, log_sum_exp(b, precise(b, b.cast(x, call.dtype)), reduced), reduced, keep)


@converts("aten.argmax", "aten.argmin")
def place_of_extreme(b: GraphBuilder, call: Call, x: Value, axis: int | None, keep: bool) -> Value:
    kind: Literal["max", "min"] = "max" if call.op.endswith("max") else "min"
    if axis is None or x.rank == 0:
        return b.reshape(b.emit(ArgReduce(kind, 0), b.reshape(x, (x.type.size,))), (1,) * x.rank * keep)
    places = b.emit(ArgReduce(kind, axis_of(x, axis)), x)
    return places if keep else b.squeeze(places, [axis])


@converts("aten.max.dim", "aten.min.dim")
def extreme(b: GraphBuilder, call: Call, x: Value, axis: int, keep: bool) -> tuple[Value, Value]:
    return reduction(b, call, x, axis, keep), place_of_extreme(b, call, x, axis, keep)


@converts("aten.cumsum", "aten.cumprod")
def cumulative(b: GraphBuilder, call: Call, x: Value, axis: int, *, dtype: DType | None) -> Value:
    x = b.cast(x, call.dtype)
    return b.emit(Cumulative("sum" if call.op == "cumsum" else "prod", axis_of(x, axis)), x) if x.rank else x


@converts("aten.topk")
def top_k(
    b: GraphBuilder, call: Call, x: Value, count: Dim, axis: int, largest: bool, ordered: bool = True
) -> tuple[Value, Value]:
    if x.rank == 0:
        return x, b.sizes(0)
    keys = b.cast(x, dtypes.UINT8) if x.dtype == dtypes.BOOL else x
    values, places = b.emit_all(TopK(axis_of(x, axis), count, largest), keys)
    return b.cast(values, x.dtype), places


@converts("aten.sort")
def sort(
    b: GraphBuilder, call: Call, x: Value, dim: int, descending: bool, stable: bool | None = None
) -> tuple[Value, Value]:
    """It is always stable."""
    return top_k(b, call, x, with_an_axis(b, x).shape[dim], dim, descending)
