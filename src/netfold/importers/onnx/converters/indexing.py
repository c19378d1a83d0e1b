"""Ops that cut, join, pad or pick from tensors."""

from __future__ import annotations

from itertools import accumulate

from netfold.importers.onnx.layer import Layer
from netfold.importers.onnx.table import converts
from netfold.ir import Dim, Expr, Guard, Value, dims, dtypes, require
from netfold.ops import GraphBuilder, Pad
from netfold.ops.builder import positive_axis
from netfold.ops.constants import scalar_constant
from netfold.ops.movement import Padding

_FAR = 2**29  # exporters spell "to the end" as 10**9, or as the largest int32 or int64


def listed_axes(layer: Layer, rank: int, default_count: int) -> list[int]:
    """The layer's `axes` in their own order and counted from the front, or else the first few."""
    axes = [positive_axis(axis, rank) for axis in layer.integers("axes") or range(default_count)]
    require(len(set(axes)) == len(axes), f"the axes {axes} repeat")
    return axes


def _clamped(b: GraphBuilder, index: Dim, size: Dim, low: Dim, high: Dim) -> Dim:
    """An index that may count from the end, as one from `low` to `high`."""
    if isinstance(index, int) and isinstance(size, Expr) and abs(index) >= _FAR:
        b.guard(Guard(size, "<=", index if index > 0 else -index - 1, "a slice must reach the end of its axis"))
        return high if index > 0 else dims.minimum(low, high)
    if any(symbol.low < 0 for symbol in dims.symbols_of(index)):  # read from data, so either sign is usual
        from_end = dims.minimum(dims.maximum(-index, 0), 1)
        return dims.minimum(dims.maximum(index + from_end * size, low), high)
    if index != 0 and dims.provably_at_most(index, 0):
        b.guard(Guard(index, "<=", -1, "this bound of a slice must count from the end"))
        return dims.minimum(dims.maximum(index + size, low), high)
    b.guard(Guard(0, "<=", index, "this bound of a slice must count from the front"))
    return dims.minimum(index, high)


@converts("Slice", structure=["axes", "steps"], measured=["starts", "ends"])
def slice_(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    firsts, ends = layer.measured("starts", signed=True), layer.measured("ends", signed=True)
    axes, strides = listed_axes(layer, x.rank, len(firsts)), layer.integers("steps") or (1,) * len(firsts)
    require(len(firsts) == len(ends) == len(axes) == len(strides), "its starts, ends, axes and steps differ in length")
    require(all(strides), "a step cannot be 0")
    starts: list[Dim] = [0] * x.rank
    shape, steps = list(x.shape), [1] * x.rank
    for axis, first, end, step in zip(axes, firsts, ends, strides):
        size = x.shape[axis]
        if step > 0:
            start = _clamped(b, first, size, 0, size)
            distance = _clamped(b, end, size, 0, size) - start
        else:
            start = _clamped(b, first, size, 0, size - 1)
            distance = start - _clamped(b, end, size, -1, size - 1)
        count = dims.ceil_divide(dims.maximum(distance, 0), abs(step))
        starts[axis], shape[axis], steps[axis] = (0, 0, 1) if count == 0 else (start, count, 1 if count == 1 else step)
    return b.slice(x, starts, shape, steps)


@converts("Split", measured=["split"])
def split(b: GraphBuilder, layer: Layer, x: Value) -> list[Value]:
    axis, count = positive_axis(layer.attribute("axis", 0), x.rank), len(layer.outputs)
    size, lengths = x.shape[axis], layer.measured("split")
    if not lengths and layer.attribute("num_outputs") is not None:
        chunk = dims.ceil_divide(size, count)
        lengths = (chunk,) * (layer.attribute("num_outputs") - 1) + (size - chunk * (count - 1),)
    lengths = lengths or (size // count,) * count
    require(len(lengths) == count, f"it has {count} outputs for {len(lengths)} parts")
    b.guard(Guard(sum(lengths), "==", size, f"the parts {list(lengths)} must fill axis {axis} of {x.type}"))
    starts = accumulate(lengths, initial=0)
    return [b.slice_axis(x, axis, start, length) for start, length in zip(starts, lengths)]


@converts("Concat")
def concat(b: GraphBuilder, layer: Layer, *parts: Value) -> Value:
    return b.concat(parts, layer.attribute("axis", 1))


@converts("Gather")
def gather(b: GraphBuilder, layer: Layer, x: Value, indices: Value) -> Value:
    return b.gather(x, indices, layer.attribute("axis"))


@converts("Pad", structure=["axes"], measured=["pads"])
def pad(b: GraphBuilder, layer: Layer, x: Value, value: Value | None = None) -> Value:
    axes = listed_axes(layer, x.rank, x.rank)
    pads = layer.measured("paddings" if layer.version == 1 else "pads", signed=True)
    require(len(pads) == 2 * len(axes), f"it needs two pads for each of {len(axes)} axes, not {list(pads)}")
    by_axis = dict(zip(axes, zip(pads, pads[len(axes) :])))
    amounts = tuple(by_axis.get(axis, (0, 0)) for axis in range(x.rank))
    mode = layer.choice("mode", "constant", "reflect", "edge", "wrap")
    if mode != "constant":
        return b.pad(x, amounts, mode)
    if value is None or value.type.size == 0:
        return _pad_with(b, x, amounts, layer.attribute("value", 0))
    if (number := scalar_constant(value)) is not None:
        return _pad_with(b, x, amounts, number)
    inside = b.full((1 if pair == (0, 0) else size for size, pair in zip(x.shape, amounts)), True, dtypes.BOOL)
    return b.select(_pad_with(b, inside, amounts, False), _pad_with(b, x, amounts, 0), b.reshape(value, ()))


def _pad_with(b: GraphBuilder, x: Value, amounts: Padding, number: float) -> Value:
    """In ONNX a crop may reach into the border on the other side. Where it might, that border is added first."""
    whole = Pad(amounts)
    axes = zip(x.shape, whole.crops, whole.borders)
    if all(border == (0, 0) or dims.provably_at_most(sum(crop), size) for size, crop, border in axes):
        return b.pad(x, amounts, value=number)
    return b.pad(b.pad(x, whole.borders, value=number), ((-before, -after) for before, after in whole.crops))


@converts("Trilu")
def triangle(b: GraphBuilder, layer: Layer, x: Value, diagonal: Value | None = None) -> Value:
    require(x.rank >= 2, f"{x.type} holds no matrix")
    above = b.sub(b.iota(x.shape[-1]), b.unsqueeze(b.iota(x.shape[-2]), [1]))
    limit = 0 if diagonal is None else b.reshape(diagonal, ())
    kept = b.pointwise("less_equal", *((limit, above) if layer.attribute("upper") else (above, limit)))
    return b.select(kept, x, 0)
