"""Reductions with their elementwise neighbours: plain ones, softmax and the norms.

Each row is read once for each reduction and once more for a full-sized result. Vectors run along the axis that is
innermost in memory, whether it is reduced or kept.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from netfold.codegen.memory import Lanes
from netfold.codegen.numbers import Index, Number, across_lanes, minimum, select
from netfold.ir import Dim, Shape, dims, dtypes
from netfold.lowering.epilogues import EpilogueViews
from netfold.lowering.formula import Load, Term
from netfold.lowering.operands import Operand, Slots, compute_type
from netfold.lowering.views import coalesce
from netfold.ops import Reduce
from netfold.targets.cpu.kernels.arithmetic import Vectors, compute, rounded, term_cost
from netfold.targets.cpu.kernels.epilogue import Epilogue
from netfold.targets.cpu.kernels.kernel import Frame, Kernel

_LONGEST_FLOAT32_SUM = 2048  # additions into one lane; a longer or unknown run adds in float64
_KEPT_VECTORS = 4  # independent accumulators


@dataclass(frozen=True)
class Reduction(Kernel):
    """Operands are indexed by the kept axes and then the reduced ones. `kept_lanes` is 1 where rows are vectorised."""

    kept: Shape
    reduced: Shape
    kept_lanes: int
    epilogue: Epilogue

    @staticmethod
    def of(epilogue: EpilogueViews, axes: Sequence[int], order: Sequence[int], lanes: int, slots: Slots) -> Reduction:
        """The views have the full shape, and `order` is that in which the largest of them lies in memory."""
        groups = [[axis for axis in order if (axis in axes) == reduced] for reduced in (False, True)]
        views, (kept_rank, _) = coalesce(epilogue.views, groups)
        kept, reduced = views[0].shape[:kept_rank], views[0].shape[kept_rank:]
        moving = [axis for axis in order if epilogue.shape[axis] != 1]
        kept_lanes = 1
        if moving and moving[-1] not in axes:
            wide = lanes * (_KEPT_VECTORS if all(term.dtype == dtypes.FLOAT32 for term in epilogue.formula) else 1)
            kept_lanes = min(wide, Lanes.covering(kept[-1]).width) if isinstance(kept[-1], int) else wide
        return Reduction(kept, reduced, kept_lanes, Epilogue.of(EpilogueViews(epilogue.formula, tuple(views)), slots))

    @property
    def tasks(self) -> Shape:
        return (*self.kept[:-1], dims.ceil_divide(self.kept[-1], self.kept_lanes))

    @property
    def work(self) -> Dim:
        return dims.product(self.kept + self.reduced) * (self.epilogue.cost + 2) // 8

    def generate(self, frame: Frame) -> None:
        width = self.kept_lanes
        with frame.each_task(self.tasks) as (*outer, block):
            start = block * width
            whole = width == 1 or self.kept[-1] % width == 0
            lanes = Lanes(width, None if whole else minimum(frame.size(self.kept[-1]) - start, width))
            _Row(self, frame, [*outer, start], lanes).emit()


class _Row:
    def __init__(self, kernel: Reduction, frame: Frame, kept: list[Index], kept_lanes: Lanes) -> None:
        self.kernel, self.frame, self.kept, self.kept_lanes = kernel, frame, kept, kept_lanes
        self.epilogue, self.formula = kernel.epilogue, kernel.epilogue.formula
        self.along_rows = kernel.kept_lanes == 1
        self.axis = -1 if self.along_rows else len(kept) - 1
        self.width = frame.machine.lanes(dtypes.FLOAT32) if self.along_rows else kernel.kept_lanes
        self.reduced_axes = range(len(kept), len(kept) + len(kernel.reduced))
        self.full_result = self._varies(self.epilogue.result)
        self.per_row: dict[int, Number] = {}
        self.stashed: int | None = None

    def emit(self) -> None:
        first = [*self.kept, *(0 for _ in self.reduced_axes)]
        varying: set[int] = set()
        for place, term in enumerate(self.formula):
            if isinstance(term.what, Reduce):
                self.per_row[place] = self._reduce(term.what, term.arguments[0])
            elif varying.intersection(term.arguments) or self._reads_along_row(term):
                varying.add(place)
            else:
                compute(
                    self.frame,
                    self.formula,
                    place,
                    self.per_row,
                    self.epilogue.loader(self.frame, first, self.axis, self.kept_lanes),
                )
        last = len(self.formula) - 1
        if not self.full_result:
            self.frame.store(self.epilogue.result, first, self.axis, self.kept_lanes, self.per_row[last])
            return
        for coordinates, lanes in self._elements():
            self.frame.store(
                self.epilogue.result, coordinates, self.axis, lanes, self._element(last, coordinates, lanes)
            )

    def _reads_along_row(self, term: Term) -> bool:
        return isinstance(term.what, Load) and self._varies(self.epilogue.operands[term.what.operand])

    def _varies(self, operand: Operand) -> bool:
        return any(map(operand.varies_along, self.reduced_axes))

    def _elements(self) -> Iterator[tuple[list[Index], Lanes]]:
        sizes = self.frame.sizes(self.kernel.reduced)
        if self.along_rows:
            with self.frame.nest(sizes[:-1]) as outer:
                for position, lanes in self.frame.vectors(0, sizes[-1], self.width):
                    yield [*self.kept, *outer, position], lanes
        else:
            with self.frame.nest(sizes) as inner:
                yield [*self.kept, *inner], self.kept_lanes

    def _element(self, place: int, coordinates: list[Index], lanes: Lanes) -> Number:
        known = dict(self.per_row)
        if self.stashed is not None:
            known[self.stashed] = self.frame.load(self.epilogue.result, coordinates, self.axis, lanes)
        return compute(
            self.frame, self.formula, place, known, self.epilogue.loader(self.frame, coordinates, self.axis, lanes)
        )

    def _worth_stashing(self, place: int) -> bool:
        """A costly term that is needed again, such as a softmax's exp, waits in the result's memory."""
        term = self.formula[place]
        readers = sum(place in other.arguments for other in self.formula)
        fits = self.full_result and self.stashed is None and term.dtype == self.epilogue.result.dtype
        return fits and readers > 1 and term_cost(term) > 1

    def _reduce(self, op: Reduce, source: int) -> Number:
        frame, dtype, vectors = self.frame, self.formula[source].dtype, Vectors(self.frame)
        count, carried = dims.product(self.kernel.reduced), compute_type(dtype)
        short = isinstance(count, int) and count <= _LONGEST_FLOAT32_SUM * (self.width if self.along_rows else 1)
        if op.kind in ("sum", "mean") and carried == dtypes.FLOAT32 and not short:
            carried = dtypes.FLOAT64
        combine = partial(vectors.apply, op.combiner, carried)
        identity, stash = op.identity(dtype), self._worth_stashing(source)
        accumulator = frame.variable(identity, carried, self.width)
        for coordinates, lanes in self._elements():
            element = self._element(source, coordinates, lanes)
            if stash:
                frame.store(self.epilogue.result, coordinates, self.axis, lanes, element)
            mask = lanes.mask(frame.text) if self.along_rows else None
            element = element if mask is None else select(mask, element, identity)
            accumulator.set(combine(accumulator.get(), element.to(carried)))
        self.stashed = source if stash else self.stashed
        total = across_lanes(combine, accumulator.get()) if self.along_rows else accumulator.get()
        if op.kind == "mean":
            wide = carried if carried.kind == "f" else np.dtype(carried.kind + "8")
            total = vectors.apply("div", wide, total.to(wide), frame.number(frame.size(count)).to(wide))
        return rounded(total.to(compute_type(dtype)), dtype)
