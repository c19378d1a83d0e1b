"""Every pointwise function with its NumPy meaning, for every element type."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass

from netfold.ir import DType, dtypes
from netfold.lowering.operands import compute_type
from netfold.targets.gpu.kernels.code import Block
from netfold.targets.gpu.kernels.floats import BUILTINS, Floats
from netfold.targets.gpu.kernels.numbers import constant

_OPERATORS: dict[str, Callable[..., Block]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "less": operator.lt,
    "less_equal": operator.le,
    "equal": Block.equals,
    "select": Block.choose,
}
_ON_BOOLS = {"max": "or", "min": "and"}


def pointwise(function: str, dtype: DType, *operands: Block) -> Block:
    """`dtype` is that of the last operand. A 16-bit float's result is not yet rounded."""
    function = _ON_BOOLS.get(function, function) if dtype == dtypes.BOOL else function
    if function in _OPERATORS:
        return _OPERATORS[function](*operands)
    if function == "not":
        return operands[0] ^ constant(operands[0].code, -1 if dtype.kind == "i" else dtypes.highest(dtype), dtype)
    if dtypes.is_float(dtype) and function in BUILTINS:
        return operands[0].call(function)
    family = Floats(compute_type(dtype)) if dtypes.is_float(dtype) else _Integers(dtype)
    result: Block = getattr(family, function)(*operands)
    return result


@dataclass(frozen=True)
class _Integers:
    """Each public method is the pointwise function of its name. None reaches a case that LLVM leaves undefined."""

    dtype: DType

    @property
    def _is_signed(self) -> bool:
        return self.dtype.kind == "i"

    def _number(self, x: Block, number: int) -> Block:
        return constant(x.code, number, self.dtype)

    def neg(self, x: Block) -> Block:
        return self._number(x, 0) - x

    def abs(self, x: Block) -> Block:
        return (x < 0).choose(self.neg(x), x) if self._is_signed else x

    def sign(self, x: Block) -> Block:
        return self.min(self.max(x, self._number(x, -1 if self._is_signed else 0)), self._number(x, 1))

    def max(self, x: Block, y: Block) -> Block:
        return (x > y).choose(x, y)

    def min(self, x: Block, y: Block) -> Block:
        return (x < y).choose(x, y)

    def _divisor(self, y: Block) -> Block:
        return (y.equals(0) | y.equals(-1) if self._is_signed else y.equals(0)).choose(self._number(y, 1), y)

    def div(self, x: Block, y: Block) -> Block:
        quotient = x // self._divisor(y)
        quotient = y.equals(-1).choose(self.neg(x), quotient) if self._is_signed else quotient
        return y.equals(0).choose(self._number(x, 0), quotient)

    def rem(self, x: Block, y: Block) -> Block:
        return x % self._divisor(y)

    def mod(self, x: Block, y: Block) -> Block:
        rest = self.rem(x, y)
        return (rest.differs(0) & ((rest ^ y) < 0)).choose(rest + y, rest) if self._is_signed else rest

    def pow(self, x: Block, y: Block) -> Block:
        one = self._number(x, 1)
        power, square, bits = one, x, (y < 0).choose(y & one, y) if self._is_signed else y
        for _ in range(8 * self.dtype.itemsize - self._is_signed):
            power, square, bits = (bits & one).equals(one).choose(power * square, power), square * square, bits >> one
        return ((y < 0) & self.abs(x).differs(1)).choose(self._number(x, 0), power) if self._is_signed else power

    def _shift(self, y: Block) -> tuple[Block, Block]:
        """Whether the count lies within the width, and one that does."""
        most = self._number(y, 8 * self.dtype.itemsize - 1)
        inside = (y >= self._number(y, 0)) & (y <= most)
        return inside, inside.choose(y, most)

    def shift_left(self, x: Block, y: Block) -> Block:
        inside, count = self._shift(y)
        return inside.choose(x << count, self._number(x, 0))

    def shift_right(self, x: Block, y: Block) -> Block:
        inside, count = self._shift(y)
        return x >> count if self._is_signed else inside.choose(x >> count, self._number(x, 0))
