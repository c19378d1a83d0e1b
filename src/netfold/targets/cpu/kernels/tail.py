"""The elementwise end of a kernel: a formula, what it reads, and where its result goes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from netfold.codegen.memory import Lanes
from netfold.codegen.numbers import Index, Number
from netfold.ir import Shape
from netfold.lowering.formula import Anchor, Formula, Load, Term
from netfold.lowering.views import View
from netfold.targets.cpu.kernels.arithmetic import compute, cost
from netfold.targets.cpu.kernels.kernel import Frame, Operand, Slots


@dataclass(frozen=True)
class Tail:
    formula: Formula
    operands: tuple[Operand, ...]
    result: Operand

    @property
    def cost(self) -> int:
        return cost(self.formula)

    def emit(self, frame: Frame, coordinates: Sequence[Index], lanes: Lanes, anchor: Number | None = None) -> None:
        """Computes and stores one vector along the last axis."""
        known = {} if anchor is None else {at: anchor for at, term in enumerate(self.formula) if term.what == Anchor()}
        load = self.loader(frame, coordinates, -1, lanes)
        frame.store(
            self.result, coordinates, -1, lanes, compute(frame, self.formula, len(self.formula) - 1, known, load)
        )

    def loader(self, frame: Frame, coordinates: Sequence[Index], axis: int, lanes: Lanes) -> Callable[[int], Number]:
        return lambda operand: frame.load(self.operands[operand], coordinates, axis, lanes)


@dataclass(frozen=True)
class TailViews:
    """A tail before it is part of a kernel. The result comes first among the views, and all have one shape."""

    formula: Formula
    views: tuple[View, ...]

    @staticmethod
    def storing(result: View) -> TailViews:
        """The tail that stores its anchor's result as it is."""
        return TailViews((Term(Anchor(), result.dtype),), (result,))

    def reading(self, anchor: View) -> TailViews:
        """This tail on its own, with the anchor's result in memory."""
        load = Term(Load(len(self.views) - 1), anchor.dtype)
        return TailViews(tuple(load if term.what == Anchor() else term for term in self.formula), (*self.views, anchor))

    @property
    def shape(self) -> Shape:
        return self.views[0].shape

    def map(self, change: Callable[[View], View]) -> TailViews:
        return TailViews(self.formula, tuple(map(change, self.views)))

    def bind(self, slots: Slots) -> Tail:
        result, *operands = map(slots.operand, self.views)
        return Tail(self.formula, tuple(operands), result)
