"""The type of a value, and the conditions on sizes that a graph relies on."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal, cast

from netfold import limits
from netfold.ir import dims
from netfold.ir.dims import Dim, Shape, Symbol
from netfold.ir.dtypes import DType
from netfold.system.forks import cached_property

TRACED = "it was traced only for"  # starts the reason of a guard that stands for a branch in the source's code
TRACED_SIZES = "netfold.traced_sizes"  # metadata: the [input, axis] pairs whose sizes a trace fixed or tied unasked


def format_shape(shape: Iterable[Dim]) -> str:
    return "[" + ", ".join(map(str, shape)) + "]"


@dataclass(frozen=True)
class TensorType:
    dtype: DType
    shape: Shape

    @staticmethod
    def unranked(dtype: DType) -> TensorType:
        """Its shape is None. Only graph inputs, outputs and `Deferred` ops meet such a type, so nothing else asks."""
        return TensorType(dtype, cast(Shape, None))

    @property
    def ranked(self) -> bool:
        return self.shape is not None

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Dim:
        return dims.product(self.shape)

    def with_shape(self, shape: Iterable[Dim]) -> TensorType:
        return TensorType(self.dtype, tuple(shape))

    def __str__(self) -> str:
        return self.dtype.name + (format_shape(self.shape) if self.ranked else "[...]")


def layer_named(origin: str) -> str:
    return f"layer {origin!r}" if origin else "the model"


def require_within_limits(results: Iterable[TensorType], origin: str) -> None:
    for type in results:
        if not limits.tensor_fits(type.shape or (), type.dtype.itemsize):
            limits.require_tensor(type.shape, type.dtype.itemsize, f"a tensor of {layer_named(origin)}")


@dataclass(frozen=True)
class Guard:
    """A condition that must hold once sizes are bound. `reason` says why, and `origin` names the source layer."""

    left: Dim
    relation: Literal["==", "<="]
    right: Dim
    reason: str = field(compare=False)
    origin: str = field(default="", compare=False)

    @cached_property
    def symbols(self) -> frozenset[Symbol]:
        return dims.symbols_of(self.left) | dims.symbols_of(self.right)

    def decide(self) -> bool | None:
        """Whether this holds for all sizes or for none. None means that it depends on them, as far as is known."""
        low, high = dims.bounds(self.right - self.left)
        if high < 0 or (low > 0 and self.relation == "=="):
            return False
        return True if low >= 0 and (high == 0 or self.relation == "<=") else None

    def holds(self, sizes: Mapping[str, int]) -> bool:
        left, right = dims.evaluate(self.left, sizes), dims.evaluate(self.right, sizes)
        return left == right if self.relation == "==" else left <= right

    def failure(self, sizes: Mapping[str, int]) -> str:
        left, right = dims.evaluate(self.left, sizes), dims.evaluate(self.right, sizes)
        return f"{self.reason}, but here {left} {'is not' if self.relation == '==' else 'exceeds'} {right}"

    def __str__(self) -> str:
        return f"{self.left} {self.relation} {self.right}"
