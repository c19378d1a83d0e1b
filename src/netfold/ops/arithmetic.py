"""Each pointwise function in terms of simpler ones, for a target or a format that lacks it.

The definitions are written over `Element`, and so over any `Arithmetic`: that of a kernel language, or a graph's.
They have exactly the NumPy meaning for integers, and none can trap. Beside the pointwise functions, they use:

- `copysign(size, x)`, where `size` is not negative;
- `quotient` and `rough_exp`, which may be a few units off; and
- `raw_div`, `raw_rem`, `raw_shift_left` and `raw_shift_right`, only with the operands that C allows.
"""

from __future__ import annotations

import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeAlias, TypeVar

from netfold.ir import DType, Value, dtypes
from netfold.ops.builder import GraphBuilder
from netfold.ops.pointwise import FUNCTIONS

Raw = TypeVar("Raw")
_LARGE = 1e8  # beside its square, 1 is lost even in float64


class Arithmetic(ABC, Generic[Raw]):
    """A way to compute on values of the type `Raw`. A `dtype` is that of the last operand."""

    @abstractmethod
    def constant(self, number: float, dtype: DType) -> Raw: ...

    @abstractmethod
    def native(self, function: str, dtype: DType, *operands: Raw) -> Raw | None:
        """None leaves the function to its definition."""

    def apply(self, function: str, dtype: DType, *operands: Raw) -> Raw:
        result = self.native(function, dtype, *operands)
        return self.spell(definitions(dtype)[function], dtype, *operands) if result is None else result

    def spell(self, definition: Definition, dtype: DType, *operands: Raw) -> Raw:
        result: Raw = definition(*(Element(self, operand, dtype) for operand in operands)).raw
        return result


@dataclass(frozen=True)
class GraphArithmetic(Arithmetic[Value]):
    """Emits pointwise ops, which an exporter's rules then lower or spell in their turn."""

    b: GraphBuilder

    def constant(self, number: float, dtype: DType) -> Value:
        return self.b.scalar(number, dtype)

    def native(self, function: str, dtype: DType, *operands: Value) -> Value | None:
        return self.b.pointwise(function, *operands) if function in FUNCTIONS else None


def _operator(function: str, flipped: bool = False) -> Callable[[Element, Operand], Element]:
    return lambda x, y: x.like(y).call(function, x) if flipped else x.call(function, y)


@dataclass(frozen=True, eq=False)
class Element:
    """Python numbers take the type of the other operand."""

    arithmetic: Arithmetic[Any]
    raw: Any
    dtype: DType

    __add__, __sub__, __mul__, __truediv__ = map(_operator, ("add", "sub", "mul", "quotient"))
    __rsub__, __rtruediv__ = _operator("sub", flipped=True), _operator("quotient", flipped=True)
    __and__, __or__, __xor__, __lt__, equal = map(_operator, ("and", "or", "xor", "less", "equal"))
    __gt__ = _operator("less", flipped=True)

    def __neg__(self) -> Element:
        return self.call("neg")

    def __abs__(self) -> Element:
        return self.call("abs")

    def __invert__(self) -> Element:
        return self.call("not")

    def like(self, operand: Operand) -> Element:
        if isinstance(operand, Element):
            return operand
        return Element(self.arithmetic, self.arithmetic.constant(operand, self.dtype), self.dtype)

    def call(self, function: str, *others: Operand) -> Element:
        raw = self.arithmetic.apply(function, self.dtype, self.raw, *(self.like(other).raw for other in others))
        gives_bool = function in FUNCTIONS and FUNCTIONS[function].gives_bool
        return Element(self.arithmetic, raw, dtypes.BOOL if gives_bool else self.dtype)

    def unless(self, condition: Element, other: Operand) -> Element:
        """`other` where the condition holds."""
        raw = self.arithmetic.apply("select", self.dtype, condition.raw, self.like(other).raw, self.raw)
        return Element(self.arithmetic, raw, self.dtype)

    def signed_as(self, x: Element) -> Element:
        return self.call("copysign", x)


Operand: TypeAlias = Element | float
Definition: TypeAlias = Callable[..., Element]


def polynomial(x: Element, coefficients: Sequence[float]) -> Element:
    """The constant term comes first."""
    total = x * coefficients[-1] + coefficients[-2]
    for coefficient in reversed(coefficients[:-2]):
        total = total * x + coefficient
    return total


def is_odd(x: Element) -> Element:
    return (x - (x * 0.5).call("floor") * 2).equal(1)


def _round(x: Element) -> Element:
    below = abs(x).call("floor")
    rest = abs(x) - below
    return below.unless((rest > 0.5) | (rest.equal(0.5) & is_odd(below)), below + 1).signed_as(x)


def _sigmoid(x: Element) -> Element:
    small = (-abs(x)).call("rough_exp")
    return x.like(1).unless(x < 0, small) / (small + 1)


def _expm1(x: Element) -> Element:
    terms = range(1, 9 if x.dtype == dtypes.FLOAT32 else 16)
    return (x.call("exp") - 1).unless(abs(x) < 0.5, x * polynomial(x, [1 / math.factorial(power) for power in terms]))


def _log1p(x: Element) -> Element:
    """log(u) * x / (u - 1) makes up for the rounding of u = 1 + x."""
    whole = x + 1
    return (whole.call("log") * (x / (whole - 1)).unless(whole > _LARGE, 1)).unless(whole.equal(1), x)


def _tanh(x: Element) -> Element:
    small = (abs(x) * -2).call("expm1")
    return abs(small / (small + 2)).signed_as(x)


def _half_exp(size: Element) -> Element:
    """It stays finite a little longer than exp."""
    root = (size * 0.5).call("exp")
    return root * 0.5 * root


def _sinh(x: Element) -> Element:
    grown = abs(x).call("expm1")
    return _half_exp(abs(x)).unless(abs(x) < 20, (grown + grown / (grown + 1)) * 0.5).signed_as(x)


def _cosh(x: Element) -> Element:
    grown = abs(x).call("exp")
    return _half_exp(abs(x)).unless(abs(x) < 20, (grown + 1 / grown) * 0.5)


def _asinh(x: Element) -> Element:
    size, square = abs(x), x * x
    near = (size + square / ((square + 1).call("sqrt") + 1)).call("log1p")
    return near.unless(size > _LARGE, size.call("log") + math.log(2)).signed_as(x)


def _acosh(x: Element) -> Element:
    above = x - 1
    near = (above + (above * (above + 2)).call("sqrt")).call("log1p")
    return near.unless(x > _LARGE, x.call("log") + math.log(2)).unless(x < 1, math.nan)


def _atan(x: Element) -> Element:
    """The angle is taken from the nearer axis and halved twice, which leaves a short series."""
    small = abs(x).unless(abs(x) > 1, 1 / abs(x))
    for _ in range(2):
        small = small / ((small * small + 1).call("sqrt") + 1)
    terms = [4 * (-1) ** term / (2 * term + 1) for term in range(6 if x.dtype == dtypes.FLOAT32 else 12)]
    angle = small * polynomial(small * small, terms)
    return angle.unless(abs(x) > 1, math.pi / 2 - angle).signed_as(x)


def _mod(x: Element, y: Element) -> Element:
    rest = x.call("rem", y)
    zero = abs(rest).signed_as(y) if dtypes.is_float(x.dtype) else rest
    return rest.unless((rest < 0) ^ (y < 0), rest + y).unless(rest.equal(0), zero)


def _divisor(y: Element) -> Element:
    """1 in place of the divisors on which a processor traps: 0, and -1 under the lowest value."""
    return y.unless(y.equal(0) | y.equal(-1) if y.dtype.kind == "i" else y.equal(0), 1)


def _div(x: Element, y: Element) -> Element:
    quotient = x.call("raw_div", _divisor(y)).unless(y.equal(0), 0)
    return quotient.unless(y.equal(-1), -x) if x.dtype.kind == "i" else quotient


def _pow(x: Element, y: Element) -> Element:
    power, square, bits = x.like(1), x, y
    for _ in range(8 * x.dtype.itemsize):
        power = power.unless((bits & 1).equal(1), power * square)
        square, bits = square * square, bits.call("raw_shift_right", 1)
    return power.unless((y < 0) & ~abs(x).equal(1), 0)


def _shift(function: str, x: Element, y: Element) -> Element:
    """A count outside the width shifts every bit out."""
    most = 8 * x.dtype.itemsize - 1
    outside = (y < 0) | (y > most)
    shifted = x.call(function, y.unless(outside, most))
    return shifted if function == "raw_shift_right" and x.dtype.kind == "i" else shifted.unless(outside, 0)


_ON_FLOATS: dict[str, Definition] = {
    "copysign": lambda size, x: size.unless(x < 0, -size),
    "quotient": lambda x, y: x.call("div", y),
    "rough_exp": lambda x: x.call("exp"),
    "neg": lambda x: x * -1,
    "sign": lambda x: abs(x).unless(x < 0, -1).unless(x > 0, 1),
    "max": lambda x, y: y.unless((x > y) | ~x.equal(x), x),
    "min": lambda x, y: y.unless((x < y) | ~x.equal(x), x),
    "mod": _mod,
    "ceil": lambda x: -(-x).call("floor"),
    "trunc": lambda x: abs(x).call("floor").signed_as(x),
    "round": _round,
    "sigmoid": _sigmoid,
    "expm1": _expm1,
    "log1p": _log1p,
    "tanh": _tanh,
    "sinh": _sinh,
    "cosh": _cosh,
    "asinh": _asinh,
    "acosh": _acosh,
    "atanh": lambda x: ((abs(x) * 2 / (1 - abs(x))).call("log1p") * 0.5).signed_as(x).unless(abs(x) > 1, math.nan),
    "tan": lambda x: x.call("sin") / x.call("cos"),
    "atan": _atan,
    "asin": lambda x: (x / ((1 - x) * (x + 1)).call("sqrt")).call("atan"),
    "acos": lambda x: ((1 - x) / (x + 1)).call("sqrt").call("atan") * 2,
}
_ON_INTEGERS: dict[str, Definition] = {
    "neg": lambda x: 0 - x,
    "not": lambda x: (-1 if x.dtype.kind == "i" else dtypes.highest(x.dtype)) - x,
    "abs": lambda x: x.unless(x < 0, -x) if x.dtype.kind == "i" else x,
    "sign": lambda x: x.call("max", -1 if x.dtype.kind == "i" else 0).call("min", 1),
    "max": lambda x, y: x.unless(x < y, y),
    "min": lambda x, y: y.unless(x < y, x),
    "div": _div,
    "rem": lambda x, y: x.call("raw_rem", _divisor(y)),
    "mod": _mod,
    "pow": _pow,
    "shift_left": lambda x, y: _shift("raw_shift_left", x, y),
    "shift_right": lambda x, y: _shift("raw_shift_right", x, y),
}
_ON_BOOLS: dict[str, Definition] = {"max": lambda x, y: x | y, "min": lambda x, y: x & y, "not": lambda x: x ^ True}


def definitions(dtype: DType) -> dict[str, Definition]:
    return _ON_FLOATS if dtypes.is_float(dtype) else _ON_BOOLS if dtype == dtypes.BOOL else _ON_INTEGERS


# Those that every kernel language has as Python's own operators.
OPERATORS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, f"__{name}__") for name in ("add", "sub", "mul", "and", "or", "xor")},
    "less": operator.lt,
    "less_equal": operator.le,
    "raw_shift_left": operator.lshift,
    "raw_shift_right": operator.rshift,
}
