"""Elementwise primitives, as rows of one table. All operands have the same shape."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from netfold.ir import Array, DType, Op, TensorType, dtypes, require
from netfold.ir.op import T


@dataclass(frozen=True)
class Function:
    """`kinds` lists the operand types: f for floats, i for integers and b for bool."""

    arity: int
    kinds: str
    meaning: Callable[..., Any]
    commutative: bool = False
    gives_bool: bool = False


def _divide(x: Array, y: Array) -> Any:
    """Integers round toward zero. Division by zero gives 0, and the lowest value over -1 wraps."""
    return x / y if x.dtype.kind == "f" else (x - np.fmod(x, y)) // y


def _power(x: Array, y: Array) -> Any:
    """An integer to a negative power rounds toward zero, so only 1 and -1 give anything but 0."""
    if x.dtype.kind != "i":
        return np.power(x, y)
    return np.where((y < 0) & (np.abs(x) != 1), 0, np.power(x, np.where(y < 0, y & 1, y)))


def _sigmoid(x: Array) -> Any:
    small = np.exp(-np.abs(x))
    return np.where(x < 0, small, 1) / (1 + small)


def _erf(x: Array) -> Any:
    return np.fromiter(map(math.erf, x.ravel().tolist()), np.float64, x.size).reshape(x.shape)


_MOST_FLOAT32_TERMS = 4096
_FLOAT_FUNCTIONS = ("exp", "expm1", "log", "log1p", "sqrt", "floor", "ceil", "trunc")
_TRIGONOMETRY = ("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh")

FUNCTIONS: dict[str, Function] = {
    **{name: Function(1, "f", getattr(np, name)) for name in _FLOAT_FUNCTIONS + _TRIGONOMETRY},
    "round": Function(1, "f", np.rint),  # halves go to the even neighbour
    "erf": Function(1, "f", _erf),
    "sigmoid": Function(1, "f", _sigmoid),
    "neg": Function(1, "fi", np.negative),
    "abs": Function(1, "fi", np.abs),
    "sign": Function(1, "fi", np.sign),
    "not": Function(1, "ib", np.invert),
    "add": Function(2, "fi", np.add, commutative=True),
    "sub": Function(2, "fi", np.subtract),
    "mul": Function(2, "fi", np.multiply, commutative=True),
    "div": Function(2, "fi", _divide),
    "mod": Function(2, "fi", np.mod),  # with the sign of the divisor
    "rem": Function(2, "fi", np.fmod),  # with the sign of the dividend
    "pow": Function(2, "fi", _power),
    "max": Function(2, "fib", np.maximum, commutative=True),  # NaN wins, here and in min
    "min": Function(2, "fib", np.minimum, commutative=True),
    "and": Function(2, "ib", np.bitwise_and, commutative=True),
    "or": Function(2, "ib", np.bitwise_or, commutative=True),
    "xor": Function(2, "ib", np.bitwise_xor, commutative=True),
    "shift_left": Function(2, "i", np.left_shift),  # a count outside the width shifts every bit out
    "shift_right": Function(2, "i", np.right_shift),
    "equal": Function(2, "fib", np.equal, commutative=True, gives_bool=True),
    "less": Function(2, "fi", np.less, gives_bool=True),
    "less_equal": Function(2, "fi", np.less_equal, gives_bool=True),
    "select": Function(3, "fib", np.where),  # its first operand is the bool condition
}


def widened(array: Array, terms: int = 1) -> Array:
    """float32 for the 16-bit floats, which only store, and float64 for floats that go into a sum of many `terms`."""
    if terms > _MOST_FLOAT32_TERMS and dtypes.is_float(array.dtype):
        return array.astype(np.float64, copy=False)
    return array.astype(np.float32) if dtypes.is_half(array.dtype) else array


@dataclass(frozen=True)
class Elementwise(Op):
    """Each element of the result depends only on the operands' elements at the same place."""

    def permutable(self, *operands: TensorType) -> int:
        return len(operands)


@dataclass(frozen=True)
class Pointwise(Elementwise):
    name = "pointwise"
    function: str

    @property
    def label(self) -> str:
        return self.function

    @property
    def commutative(self) -> bool:
        return FUNCTIONS[self.function].commutative

    def selected(self, operands: Sequence[T]) -> Sequence[T]:
        return operands if self.function in ("max", "min") else ()

    def infer(self, *operands: TensorType) -> TensorType:
        require(self.function in FUNCTIONS, "there is no such function")
        row = FUNCTIONS[self.function]
        require(len(operands) == row.arity, f"it takes {row.arity} operands")
        last = operands[-1]
        if self.function == "select":
            require(operands[0] == TensorType(dtypes.BOOL, last.shape), "the condition must be bool, in the same shape")
            operands = operands[1:]
        require(all(operand == last for operand in operands), "the operands must have the same type and shape")
        kind = "f" if dtypes.is_float(last.dtype) else "i" if dtypes.is_integer(last.dtype) else last.dtype.kind
        require(kind in row.kinds, f"it is not defined for {last.dtype.name}")
        return TensorType(dtypes.BOOL, last.shape) if row.gives_bool else last

    def evaluate(self, *operands: Array) -> Array:
        row = FUNCTIONS[self.function]
        result = np.asarray(row.meaning(*map(widened, operands)))
        return result if row.gives_bool else result.astype(operands[-1].dtype, copy=False)


@dataclass(frozen=True)
class Cast(Elementwise):
    """Integers keep their low bits. A float becomes an integer by rounding toward zero and saturating, and NaN as 0."""

    name = "cast"
    dtype: DType

    def infer(self, *operands: TensorType) -> TensorType:
        (x,) = operands
        return TensorType(self.dtype, x.shape)

    def evaluate(self, *operands: Array) -> Array:
        (x,) = operands
        if not (dtypes.is_float(x.dtype) and dtypes.is_integer(self.dtype)):
            return x.astype(self.dtype)
        wide, limits = x.astype(np.float64), np.iinfo(self.dtype)
        too_high = wide >= float(limits.max)
        inside = np.where(too_high | np.isnan(wide), 0, np.maximum(wide, limits.min)).astype(self.dtype)
        return np.where(too_high, np.array(limits.max, self.dtype), inside)
