"""The elementwise end of a kernel, with the views that it reads and writes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from netfold.ir import Shape
from netfold.lowering.formula import Anchor, Formula, Load, Term
from netfold.lowering.placement import preferred_order
from netfold.lowering.views import View


@dataclass(frozen=True)
class EpilogueViews:
    """An epilogue before it is part of a kernel. The result comes first among the views, and all have one shape."""

    formula: Formula
    views: tuple[View, ...]

    @staticmethod
    def storing(result: View) -> EpilogueViews:
        """The epilogue that stores its anchor's result as it is."""
        return EpilogueViews((Term(Anchor(), result.dtype),), (result,))

    def reading(self, anchor: View) -> EpilogueViews:
        """This epilogue on its own, with the anchor's result in memory."""
        load = Term(Load(len(self.views) - 1), anchor.dtype)
        return EpilogueViews(
            tuple(load if term.what == Anchor() else term for term in self.formula), (*self.views, anchor)
        )

    @property
    def shape(self) -> Shape:
        return self.views[0].shape

    @property
    def order(self) -> tuple[int, ...]:
        """That in which the largest operand lies in memory."""
        return preferred_order(self.views[1:]) if self.views[1:] else tuple(range(len(self.shape)))

    def map(self, change: Callable[[View], View]) -> EpilogueViews:
        return EpilogueViews(self.formula, tuple(map(change, self.views)))
