"""Pools, reductions and running sums."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import reduce

import numpy as np

from netfold import ops
from netfold.exporters.ncnn.builder import LayerBuilder, fixed, require_float32
from netfold.exporters.ncnn.layer import Parameter
from netfold.exporters.ncnn.rules.convolutions import fixed_padding, per_axis, same_padding, suffix
from netfold.exporters.ncnn.rules.pads import upper_bound
from netfold.ir import Shape, Value
from netfold.ops.movement import Padding
from netfold.passes.patterns import Constructor, Pool, x
from netfold.rewrite import Outcome, rule

REDUCTIONS = {"sum": 0, "mean": 3, "max": 4, "min": 5, "prod": 6}
_POOLINGS = {"max": 0, "average": 1, "mean": 1}
_PAD_MODES = {"explicit": 1, "upper": 2, "lower": 3}
_LOWEST = float(np.finfo(np.float32).min)  # what ncnn itself pads a maximum with


def _padded(b: LayerBuilder, x: Value, padding: Padding, value: float = 0) -> Value:
    return b.pad(x, ((0, 0), (0, 0), *padding), value=value)


@rule(Pool(x).bind("pool"))
def pooling(b: LayerBuilder, root: Value, x: Value, pool: ops.Pool) -> Outcome:
    """ncnn's average counts all of the padding or none of it."""
    require_float32(x)
    kind, none = "Pooling" + suffix(pool), ((0, 0),) * len(pool.window)
    if not b.is_batch(x.shape[0]):
        return b.reshape(b.emit(pool, b.reshape(x, (1, x.shape[0] * x.shape[1], *x.shape[2:]))), root.shape)
    if any(dilation > 1 and taps > 1 for dilation, taps in zip(pool.dilations, pool.window)):
        return _tap_by_tap(b, x, pool, root.shape)
    if (pool.window, pool.padding) == (x.shape[2:], none):
        return b.reduce("max" if pool.kind == "max" else "mean", x, pool.spatial_axes)
    counts_all = pool.kind == "max" or pool.counted == pool.padding
    if not counts_all and pool.counted != none:
        rest = tuple((whole[0] - part[0], whole[1] - part[1]) for whole, part in zip(pool.padding, pool.counted))
        return b.reshape(b.emit(replace(pool, padding=rest, counted=none), _padded(b, x, pool.counted)), root.shape)

    parameters: dict[int, Parameter] = {0: _POOLINGS[pool.kind], 6: int(counts_all and pool.kind != "max")}
    parameters |= per_axis((1, 11, 21), pool.window) | per_axis((2, 12, 22), pool.strides)
    if fixed_padding(pool.padding):
        for numbers, amounts in zip(((3, 13, 23), (14, 15, 16)), zip(*pool.padding)):
            parameters |= per_axis(numbers, fixed(amounts, "padding"))
        return b.layer(kind, [x], root.shape, parameters | {5: _PAD_MODES["explicit"]})
    if counts_all and (same := same_padding(pool, x.shape[2:], pool.window)):
        return b.layer(kind, [x], root.shape, parameters | {5: _PAD_MODES[same]})
    if all(isinstance(before, int) for before, _ in pool.padding):
        # More padding at the end only adds windows, which are cropped.
        most = tuple((before, upper_bound(after)) for before, after in pool.padding)
        wider = replace(pool, padding=most, counted=most if pool.counted != none else none)
        return b.slice(b.emit(wider, x), (0,) * x.rank, root.shape)
    bare = replace(pool, padding=none, counted=none)
    result = b.emit(bare, _padded(b, x, pool.padding, _LOWEST if pool.kind == "max" else 0))
    if not counts_all:
        result = b.div(result, b.emit(bare, _padded(b, b.full((1, 1, *x.shape[2:]), 1, x.dtype), pool.padding)))
    return b.reshape(result, root.shape)


def _tap_by_tap(b: LayerBuilder, x: Value, pool: ops.Pool, shape: Shape) -> Value:
    """ncnn's pools have no dilation, so each axis in turn combines a slice for each tap."""

    def combined(x: Value) -> Value:
        for axis, taps, dilation, stride in zip(pool.spatial_axes, pool.window, pool.dilations, pool.strides):
            slices = (b.slice_axis(x, axis, tap * dilation, shape[axis], stride) for tap in range(taps))
            x = reduce(b.max if pool.kind == "max" else b.add, slices)
        return x

    if pool.kind == "max":
        return combined(_padded(b, x, pool.padding, _LOWEST))
    total = combined(_padded(b, x, pool.padding))
    if pool.counted == pool.padding:
        return b.div(total, math.prod(pool.window))
    rest = tuple((whole[0] - part[0], whole[1] - part[1]) for whole, part in zip(pool.padding, pool.counted))
    ones = _padded(b, b.full((1, 1, *x.shape[2:]), 1, x.dtype), pool.counted, 1)
    return b.div(total, combined(_padded(b, ones, rest)))


@rule(Constructor(ops.Reduce)(x).bind("op"), priority=-1)
def reduction(b: LayerBuilder, root: Value, x: Value, op: ops.Reduce) -> Outcome:
    """A global pool works on packed channels, and is several times as fast as Reduction."""
    axes = [axis for axis in op.axes if x.shape[axis] != 1]
    if not axes:
        return x
    require_float32(x)
    form = b.try_form(x.shape, busy=axes)
    if form is None:
        return b.reduce(op.kind, b.reduce(op.kind, x, axes[1:]), axes[:1])
    blob, shape = b.reshape(x, form.of(x.shape)), form.of(root.shape)
    if op.kind in _POOLINGS and blob.rank == 4 and shape[1:] == (blob.shape[1], 1, 1):
        return b.reshape(b.layer("Pooling", [blob], shape[:2], {0: _POOLINGS[op.kind], 4: 1}), root.shape)
    parameters: dict[int, Parameter] = {0: REDUCTIONS[op.kind], 1: 0, 3: tuple(map(form.axis, axes)), 4: 1, 5: 1}
    return b.reshape(b.layer("Reduction", [blob], shape, parameters), root.shape)


@rule(Constructor(ops.Cumulative)(x, kind="sum").bind("op"))
def cumulative_sum(b: LayerBuilder, root: Value, x: Value, op: ops.Cumulative) -> Outcome:
    require_float32(x)
    length = x.shape[op.axis]
    if op.reverse:
        flipped = b.emit(replace(op, reverse=False), b.slice_axis(x, op.axis, length - 1, length, -1))
        return b.slice_axis(flipped, op.axis, length - 1, length, -1)
    if op.exclusive:
        shifted = b.pad(x, ((int(axis == op.axis), 0) for axis in range(x.rank)))
        return b.emit(replace(op, exclusive=False), b.slice_axis(shifted, op.axis, 0, length))
    form = b.form(x.shape, busy=[op.axis])
    blob = b.reshape(x, form.of(x.shape))
    return b.reshape(b.layer("CumulativeSum", [blob], blob.shape, {0: form.axis(op.axis)}), root.shape)


RULES = (pooling, reduction, cumulative_sum)
