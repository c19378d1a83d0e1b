"""Lowers a sum of products to a call of the microkernel: its tiling, its packed weights and its operands."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from netfold.ir import Array, Dim, Shape, dims
from netfold.ir.dtypes import INT32
from netfold.lowering.operands import Slots
from netfold.lowering.tails import TailViews
from netfold.lowering.views import View, coalesce, merged_axes
from netfold.lowering.weights import NIBBLE_VALUES
from netfold.lowering.windows import WindowAxis
from netfold.targets.cpu.kernels.contraction import Contraction
from netfold.targets.cpu.kernels.packing import pack
from netfold.targets.cpu.kernels.tail import Tail
from netfold.targets.cpu.kernels.tiling import Tiling, choose_tiling
from netfold.targets.cpu.kernels.weights import Widening
from netfold.targets.cpu.steps import StepList
from netfold.targets.cpu.words import left_words, right_words


@dataclass(frozen=True)
class Integers:
    """The left operand is narrow integers, from which `zero` is subtracted. Its depth has stride 1."""

    zero: int


@dataclass(frozen=True)
class Compact:
    """The weights are narrower than the left operand. `by_block` are the offsets and scales of `CompactMatMul`."""

    block: int
    by_block: Sequence[View]

    def fits_nibbles(self, weights: Array) -> bool:
        return self.block > 0 and self.block % 2 == len(weights) % 2 == 0 and bool(weights.max() < NIBBLE_VALUES)

    def widening(self, nibbles: bool, tiling: Tiling, lanes: int, slots: Slots) -> Widening:
        if not self.block:
            return Widening()
        rows = np.stack([_constant(view) for view in self.by_block], 1)
        packed = pack(rows.reshape(-1, rows.shape[-1]), 0, replace(tiling, block_depth=None), lanes)
        return Widening(nibbles, self.block // 2 if nibbles else self.block, slots.operand(packed))


def contract(
    steps: StepList,
    label: str,
    left: View,
    right: View,
    batch_rank: int,
    window: tuple[WindowAxis, ...],
    tail: TailViews,
    flops: Dim | None = None,
    narrow: Integers | Compact | None = None,
) -> None:
    """`left` is [*batch, *rows, depth], `right` [*batch, *taps, depth, column], `tail` [*batch, *rows, column]."""
    batch, columns, taps = tail.shape[:batch_rank], tail.shape[-1], math.prod(axis.taps for axis in window)
    flops = 2 * dims.product(tail.shape) * left.shape[-1] * taps if flops is None else flops
    if not window:
        left, tail = _merge_rows(left, tail, batch_rank)
    rows, sum_type, initial, nibbles = tail.shape[batch_rank:-1], left.dtype, None, False
    if isinstance(narrow, Integers):
        integers = _constant(right)
        totals = -narrow.zero * integers.sum(tuple(range(batch_rank, right.rank - 1)), np.int64)
        initial = View.of_array(totals.astype(np.int32)) if narrow.zero else None
        left, right, sum_type = left_words(left), View.of_array(right_words(integers, left.dtype.itemsize)), INT32
    elif narrow and (nibbles := narrow.fits_nibbles(_constant(right))):
        right = View.of_array(_constant(right)[::2] | _constant(right)[1::2] << 4)
    depth = right.shape[-2]
    tiling = choose_tiling(
        dims.product(rows),
        columns,
        depth,
        taps,
        dims.product(batch),
        sum_type,
        steps.machine,
        steps.options.threads,
    )
    # Only one copy of weights that the batch shares is packed, or made contiguous.
    distinct = tuple(size if right.varies_along(axis) else 1 for axis, size in enumerate(batch))
    right = right.slice((0,) * right.rank, distinct + right.shape[batch_rank:], (1,) * right.rank)
    weights, lanes = right.array() if 0 not in right.shape else None, steps.machine.lanes(sum_type)
    if weights is not None:
        right = pack(weights, batch_rank, tiling, lanes)
    else:
        right = steps.contiguous_along(right, range(right.rank))
    zeros = None
    if any(axis.padded for axis in window):
        count = (dims.evaluate(depth, {}) + 1) * sum_type.itemsize // left.dtype.itemsize
        zeros = View.of_array(np.full(count, narrow.zero if isinstance(narrow, Integers) else 0, left.dtype))
    slots = Slots()
    kernel = Contraction(
        batch,
        rows,
        columns,
        depth,
        window,
        tiling,
        slots.operand(left),
        slots.operand(right),
        weights is not None,
        slots.operand(zeros) if zeros else None,
        Tail.of(tail.map(lambda view: _with_flat_rows(view, batch_rank)), slots),
        slots.operand(initial) if initial else None,
        narrow.widening(nibbles, tiling, lanes, slots) if isinstance(narrow, Compact) else None,
    )
    steps.add(kernel, slots, label, flops)


def _constant(view: View) -> Array:
    array = view.array()
    assert array is not None
    return array


def _merge_rows(left: View, tail: TailViews, batch_rank: int) -> tuple[View, TailViews]:
    last = left.rank - 1
    groups = [*([axis] for axis in range(batch_rank)), range(batch_rank, last), [last]]
    # The left operand takes part with the result's shape, and then gets its own last axis back.
    (merged, *views), _ = coalesce([left.slice_axis(last, 0, 1).broadcast(tail.shape), *tail.views], groups)
    own = replace(merged, shape=(*merged.shape[:-1], left.shape[-1]), strides=(*merged.strides[:-1], left.strides[-1]))
    return own, TailViews(tail.formula, tuple(views))


def _with_flat_rows(view: View, batch_rank: int) -> View:
    """Adds the axis of flat rows, which serves alone where the view walks the rows with one stride."""
    rows = range(batch_rank, view.rank - 1)
    runs = merged_axes([view], rows)

    def strides(old: Shape) -> Shape:
        if len(runs) > 1:
            return (*old[:-1], 0, old[-1])
        return (*old[:batch_rank], *(0 for _ in rows), old[runs[0][1]] if runs else 0, old[-1])

    return view.rearranged((*view.shape[:-1], dims.product(view.shape[batch_rank:-1]), view.shape[-1]), strides)
