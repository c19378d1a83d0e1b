"""Pools, reductions and running sums."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from netfold import ops
from netfold.exporters.ncnn.builder import LayerBuilder, fixed, require_float32
from netfold.exporters.ncnn.layer import Parameter
from netfold.exporters.ncnn.rules.convolutions import fixed_padding, per_axis, same_padding, suffix
from netfold.exporters.ncnn.rules.pads import upper_bound
from netfold.ir import Value
from netfold.ops.window_forms import (
    pool_by_slices,
    pool_with_explicit_padding,
)
from netfold.passes.patterns import Constructor, Pool, x
from netfold.rewrite import Outcome, rule

REDUCTIONS = {"sum": 0, "mean": 3, "max": 4, "min": 5, "prod": 6}
_POOLINGS = {"max": 0, "average": 1, "mean": 1}
_PAD_MODES = {"explicit": 1, "upper": 2, "lower": 3}
_LOWEST = float(np.finfo(np.float32).min)  # what ncnn itself pads a maximum with


@rule(Pool(x).bind("pool"))
def pooling(b: LayerBuilder, root: Value, x: Value, pool: ops.Pool) -> Outcome:
    """ncnn's average counts all of the padding or none of it."""
    require_float32(x)
    kind, none = "Pooling" + suffix(pool), pool.no_padding
    if not b.is_batch(x.shape[0]):
        return b.reshape(b.emit(pool, b.reshape(x, (1, x.shape[0] * x.shape[1], *x.shape[2:]))), root.shape)
    if any(dilation > 1 and taps > 1 for dilation, taps in zip(pool.dilations, pool.window)):
        return pool_by_slices(b, pool, x, root.shape, _LOWEST)
    if (pool.window, pool.padding) == (x.shape[2:], none):
        return b.reduce("max" if pool.kind == "max" else "mean", x, pool.spatial_axes)
    counts_all = pool.kind == "max" or pool.counted == pool.padding
    if not counts_all and pool.counted != none:
        return b.reshape(pool_with_explicit_padding(b, pool, x, _LOWEST), root.shape)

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
    return b.reshape(pool_with_explicit_padding(b, pool, x, _LOWEST), root.shape)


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
