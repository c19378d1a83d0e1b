"""What the walk over a lowered graph asks of a target: five kinds of step, each on views."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from netfold.ir import Dim, Op
from netfold.lowering.formula import copy_formula
from netfold.lowering.placement import scratch
from netfold.lowering.tails import TailViews
from netfold.lowering.views import View
from netfold.ops import Iota, Sizes

Kernel = TypeVar("Kernel")


@dataclass(frozen=True)
class KernelCall(Generic[Kernel]):
    kernel: Kernel
    views: tuple[View, ...]  # one for each of the kernel's pointers
    label: str
    origin: str
    flops: Dim


class Steps(ABC):
    """A target's list of steps, as it grows. `origin` is the source layer of those that are added next."""

    origin = ""

    @abstractmethod
    def map(self, tail: TailViews, label: str) -> None:
        """A formula without an anchor or a reduction."""

    @abstractmethod
    def reduce(self, tail: TailViews, axes: tuple[int, ...], order: Sequence[int], label: str) -> None:
        """A formula that reduces over `axes`. `order` is that of its largest operand in memory."""

    @abstractmethod
    def anchor(self, op: Op, operands: Sequence[View], tail: TailViews, label: str) -> None:
        """A matmul or a windowed op. The result has stride 1 along the last axis of `result_order`."""

    @abstractmethod
    def check_indices(self, indices: View, result: View, limit: Dim) -> None:
        """Writes int64 indices, negative ones counted from the end. One that is out of range fails the run."""

    @abstractmethod
    def source(self, op: Iota | Sizes, result: View) -> None:
        """Fills a dense `result`."""

    def copy(self, source: View, target: View) -> None:
        self.map(TailViews(copy_formula(source.dtype), (target, source)), "gather" if source.lookups else "copy")

    def dense_copy(self, source: View, order: Sequence[int] | None = None) -> View:
        """`source` in memory of its own, in `order`. A constant is copied now, and anything else in each run."""
        order = tuple(range(source.rank) if order is None else order)
        array = source.array()
        if array is not None and all(stride != 0 or size == 1 for size, stride in zip(source.shape, source.strides)):
            return View.dense(View.of_array(array.transpose(order).copy()).buffer, source.shape, order)
        target = scratch(source.dtype, source.shape, order)
        self.copy(source, target)
        return target

    def strided(self, source: View) -> View:
        """`source` without lookups."""
        return self.dense_copy(source, source.order()) if source.lookups else source

    def contiguous_along(self, source: View, order: Sequence[int]) -> View:
        """`source` with stride 1 along the last axis of `order`."""
        return source if source.is_contiguous_along(order[-1]) else self.dense_copy(source, order)
