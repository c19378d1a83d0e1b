"""What flows along an edge of a TensorFlow graph."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

from netfold.errors import UnsupportedError
from netfold.ir import Dim, DType, Value


@dataclass(frozen=True)
class TensorList:
    """`stack` holds the elements along its first axis. It is None until something tells their shape; all are zeros."""

    dtype: DType
    length: Dim
    stack: Value | None = None


@dataclass(frozen=True)
class Absent:
    """A result that netfold does not compute. It may be passed along, and `reason` is the error for using it."""

    reason: str


DEAD = Absent("it lies on the side of a Switch that is not taken")

Item: TypeAlias = Value | TensorList | Absent


def tensor_of(item: Item) -> Value:
    if isinstance(item, Value):
        return item
    raise UnsupportedError(
        item.reason if isinstance(item, Absent) else "netfold needs a tensor here, not a tensor list"
    )
