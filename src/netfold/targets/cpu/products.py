"""Lowers a sum of products to a call of the microkernel: its tiling, its packed weights and its operands."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from netfold.ir import Dim, Shape, dims
from netfold.lowering.views import View, coalesce, merged_axes
from netfold.targets.cpu.kernels.contraction import Contraction
from netfold.targets.cpu.kernels.kernel import Slots
from netfold.targets.cpu.kernels.packing import pack
from netfold.targets.cpu.kernels.sliding import WindowAxis
from netfold.targets.cpu.kernels.tail import TailViews
from netfold.targets.cpu.kernels.tiling import choose_tiling
from netfold.targets.cpu.steps import StepList


def contract(
    steps: StepList,
    label: str,
    left: View,
    right: View,
    batch_rank: int,
    window: tuple[WindowAxis, ...],
    tail: TailViews,
    flops: Dim | None = None,
) -> None:
    """`left` is [*batch, *rows, depth], `right` [*batch, *taps, depth, column], `tail` [*batch, *rows, column]."""
    batch, depth, columns = tail.shape[:batch_rank], left.shape[-1], tail.shape[-1]
    if not window:
        left, tail = _merge_rows(left, tail, batch_rank)
    rows, taps = tail.shape[batch_rank:-1], math.prod(axis.taps for axis in window)
    tiling = choose_tiling(
        dims.product(rows),
        columns,
        depth,
        taps,
        dims.product(batch),
        left.dtype,
        steps.machine,
        steps.options.threads,
    )
    # Only one copy of weights that the batch shares is packed, or made contiguous.
    distinct = tuple(size if right.varies_along(axis) else 1 for axis, size in enumerate(batch))
    right = right.slice((0,) * right.rank, distinct + right.shape[batch_rank:], (1,) * right.rank)
    weights = right.array() if 0 not in right.shape else None
    if weights is not None:
        right = pack(weights, batch_rank, tiling, steps.machine.lanes(left.dtype))
    else:
        right = steps.contiguous_along(right, range(right.rank))
    zeros = None
    if any(axis.padded for axis in window):
        zeros = View.of_array(np.zeros(dims.evaluate(depth, {}) + 1, left.dtype))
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
        tail.map(lambda view: _with_flat_rows(view, batch_rank)).bind(slots),
    )
    steps.add(kernel, slots, label, 2 * dims.product(tail.shape) * depth * taps if flops is None else flops)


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
