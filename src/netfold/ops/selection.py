"""Ops that find a number of things which depends on data. Each binds the fresh symbol `count` to that number."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from netfold.ir import Array, Dim, Expr, Op, TensorType, Value, dims, dtypes, require
from netfold.ir.dims import Symbol
from netfold.ops.builder import GraphBuilder
from netfold.ops.constants import constant_array
from netfold.ops.control import symbols_among
from netfold.ops.movement import require_axes
from netfold.ops.ordering import sort_keys

_BOXES_AT_ONCE = 64


@dataclass(frozen=True)
class Selection(Op):
    count: Dim

    @property
    def defined_symbols(self) -> tuple[Symbol, ...]:
        return symbols_among((self.count,))

    def guards(self, *operands: TensorType) -> tuple[()]:
        require(bool(self.defined_symbols), f"its count must be a symbol of its own, not {self.count}")
        return ()


@dataclass(frozen=True)
class NonZero(Selection):
    """The int64 coordinates [rank, count] of the elements that are not zero, in row-major order."""

    name = "non_zero"

    def infer(self, *operands: TensorType) -> TensorType:
        (x,) = operands
        return TensorType(dtypes.INT64, (x.rank, self.count))

    def evaluate(self, *operands: Array) -> Array:
        return np.argwhere(operands[0] != 0).T.astype(np.int64, order="C")


def found_count(b: GraphBuilder, most: Dim) -> Expr:
    return b.fresh_symbol("found", high=min(max(dims.bounds(most)[1], 1), dims.LARGEST_SIZE))


def non_zero_places(b: GraphBuilder, x: Value) -> Value:
    """`NonZero`, or its result where `x` is a constant."""
    op, known = NonZero(found_count(b, x.type.size)), constant_array(x)
    return b.emit(op, x) if known is None else b.constant(op.evaluate(known))


@dataclass(frozen=True)
class Unique(Selection):
    """The distinct slices along `axis`, ascending or else as they first occur. NaN equals NaN, and comes last.

    Its other results are int64: where each first occurs, which of them each slice is, and how often each occurs.
    """

    name = "unique"
    axis: int
    ascending: bool = True

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        (x,) = operands
        require_axes([self.axis], x.rank)
        distinct = x.with_shape((*x.shape[: self.axis], self.count, *x.shape[self.axis + 1 :]))
        for_each = TensorType(dtypes.INT64, (self.count,))
        return distinct, for_each, TensorType(dtypes.INT64, (x.shape[self.axis],)), for_each

    def evaluate(self, *operands: Array) -> tuple[Array, ...]:
        (x,) = operands
        keys = np.moveaxis(sort_keys(x), self.axis, 0)
        rows = keys.reshape(len(keys), math.prod(keys.shape[1:]))
        order = np.lexsort(rows.T[::-1]) if rows.size else np.arange(len(rows))
        starts = np.ones(len(rows), bool)
        starts[1:] = (rows[order[1:]] != rows[order[:-1]]).any(1)
        firsts, which = order[starts].astype(np.int64), np.empty(len(rows), np.int64)
        which[order] = starts.cumsum() - 1
        if not self.ascending:
            by_occurrence = np.sort(firsts)
            firsts, which = by_occurrence, np.searchsorted(by_occurrence, firsts[which]).astype(np.int64)
        return x.take(firsts, self.axis), firsts, which, np.bincount(which).astype(np.int64)


@dataclass(frozen=True)
class NonMaxSuppression(Selection):
    """For each batch and class, takes boxes by falling score, less those that overlap a taken one too much.

    Its operands are boxes [batch, boxes, 4], scores [batch, classes, boxes] and scalars: the most boxes for a class,
    the intersection over union above which a box is dropped, and optionally a score that a box must exceed. A box is
    two opposite corners, or if `centred` its centre and its extents. The result has rows of batch, class and box.
    """

    name = "non_max_suppression"
    centred: bool = False

    def infer(self, *operands: TensorType) -> TensorType:
        boxes, scores, most, *thresholds = operands
        require(boxes.rank == scores.rank == 3, "the boxes and the scores must have three axes")
        require(boxes.shape == (scores.shape[0], scores.shape[2], 4), "it needs four numbers for each scored box")
        require(boxes.dtype == scores.dtype == dtypes.FLOAT32, "the boxes and the scores must be float32")
        require(most == TensorType(dtypes.INT64, ()), "the most boxes must be one int64")
        fitting = len(thresholds) in (1, 2) and set(thresholds) == {scores.with_shape(())}
        require(fitting, "it needs one or two float32 thresholds")
        return TensorType(dtypes.INT64, (self.count, 3))

    def evaluate(self, *operands: Array) -> Array:
        boxes, scores, most, overlap, *least_score = operands
        first, second = boxes[..., :2], boxes[..., 2:]
        if self.centred:
            low, high = first - second / 2, first + second / 2
        else:
            low, high = np.minimum(first, second), np.maximum(first, second)
        eligible = scores > least_score[0] if least_score else np.ones(scores.shape, bool)
        rows: list[tuple[int, int, int]] = []
        for batch, kind in np.argwhere(eligible.any(2)).tolist():
            ranked = np.flatnonzero(eligible[batch, kind])
            ranked = ranked[np.argsort(-scores[batch, kind, ranked], stable=True)]
            taken = _suppress(low[batch, ranked], high[batch, ranked], int(most), overlap)
            rows += [(batch, kind, box) for box in ranked[taken].tolist()]
        return np.array(rows, np.int64).reshape(len(rows), 3)


def _suppress(low: Array, high: Array, most: int, overlap: Array) -> list[int]:
    """The places of the boxes that stay, given their corners with the best box first."""
    areas = (high - low).prod(1)

    def clashes(rows: Array, columns: Array) -> Array:
        height, width = (
            np.maximum(np.minimum.outer(top[rows], top[columns]) - np.maximum.outer(foot[rows], foot[columns]), 0)
            for foot, top in zip(low.T, high.T)
        )
        shared = height * width
        return np.asarray(shared / (np.add.outer(areas[rows], areas[columns]) - shared) > overlap)

    taken: list[int] = []
    for start in range(0, len(low), _BOXES_AT_ONCE):
        if len(taken) >= most:
            break
        block = np.arange(start, min(start + _BOXES_AT_ONCE, len(low)))
        block = block[~clashes(np.array(taken), block).any(0)] if taken else block
        dropped = np.zeros(len(block), bool)
        for place, row in enumerate(clashes(block, block)):
            if not dropped[place] and len(taken) < most:
                taken.append(int(block[place]))
                dropped |= row
    return taken
