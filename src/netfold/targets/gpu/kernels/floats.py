"""Functions of float32 and float64, from the few that the interpreter and both vendors all have."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from netfold.ir import DType, dtypes
from netfold.targets.gpu.kernels.code import Block
from netfold.targets.gpu.kernels.numbers import bits_type, constant

BUILTINS = ("log", "sin", "cos", "erf", "floor", "ceil", "abs")
ONLY_FLOAT32 = ("pow", "rem", "mod")  # they owe their accuracy to a wider type

_LARGE = 1e8  # beside its square, 1 is lost even in float64
_LOG_TWO_HEAD = 0.693359375  # its product with any exponent is exact
_DIGIT = 24  # the bits of a float32; the product of two such numbers is exact in float64
_WIDEST_QUOTIENT = 277  # bits, from the largest float32 over the smallest


def _polynomial(x: Block, coefficients: Sequence[float]) -> Block:
    """The constant term comes first."""
    total = x * coefficients[-1] + coefficients[-2]
    for coefficient in reversed(coefficients[:-2]):
        total = total * x + coefficient
    return total


@dataclass(frozen=True)
class Floats:
    """Each public method is the pointwise function of its name."""

    dtype: DType

    @property
    def _is_single(self) -> bool:
        return self.dtype == dtypes.FLOAT32

    def _is_infinite(self, x: Block) -> Block:
        return x.call("abs").equals(constant(x.code, math.inf, self.dtype))

    def _nan_where(self, condition: Block, x: Block) -> Block:
        return condition.choose(constant(x.code, math.nan, self.dtype), x)

    def _signed_as(self, size: Block, x: Block) -> Block:
        """`size` is not negative."""
        bits = bits_type(self.dtype)
        sign = x.bits_as(bits) & constant(x.code, dtypes.lowest(bits), bits)
        return (size.bits_as(bits) | sign).bits_as(self.dtype)

    def _is_odd(self, x: Block) -> Block:
        return (x - (x * 0.5).call("floor") * 2.0).equals(1.0)

    def neg(self, x: Block) -> Block:
        return x * -1.0

    def sign(self, x: Block) -> Block:
        return (x > 0.0).choose(1.0, (x < 0.0).choose(-1.0, x.call("abs")))

    def div(self, x: Block, y: Block) -> Block:
        """Triton's own float32 quotient and root are approximate, which would move the ties of a quantiser."""
        return x.call("div_rn", y) if self._is_single else x / y

    def sqrt(self, x: Block) -> Block:
        return x.call("sqrt_rn" if self._is_single else "sqrt")

    def max(self, x: Block, y: Block) -> Block:
        if self._is_single:
            return x.call("maximum", y, "propagate_nan=tl.PropagateNan.ALL")
        return ((x > y) | x.differs(x)).choose(x, y)

    def min(self, x: Block, y: Block) -> Block:
        if self._is_single:
            return x.call("minimum", y, "propagate_nan=tl.PropagateNan.ALL")
        return ((x < y) | x.differs(x)).choose(x, y)

    def trunc(self, x: Block) -> Block:
        return self._signed_as(x.call("abs").call("floor"), x)

    def round(self, x: Block) -> Block:
        size = x.call("abs")
        below = size.call("floor")
        rest = size - below
        return self._signed_as(((rest > 0.5) | (rest.equals(0.5) & self._is_odd(below))).choose(below + 1.0, below), x)

    def exp(self, x: Block) -> Block:
        """NVIDIA's float32 exp loses digits as its operand grows, so whole powers of two are taken out first."""
        if not self._is_single:
            return x.call("exp")
        twos = (x * math.log2(math.e)).call("floor").call("maximum", -126.0).call("minimum", 127.0)
        rest = x - twos * _LOG_TWO_HEAD - twos * (math.log(2) - _LOG_TWO_HEAD)
        return rest.call("exp") * twos.call("exp2")

    def sigmoid(self, x: Block) -> Block:
        small = self.neg(x.call("abs")).call("exp")
        return (x < 0.0).choose(small, 1.0) / (small + 1.0)

    def expm1(self, x: Block) -> Block:
        series = _polynomial(x, [1 / math.factorial(power) for power in range(1, 9 if self._is_single else 16)])
        return (x.call("abs") < 0.5).choose(x * series, self.exp(x) - 1.0)

    def log1p(self, x: Block) -> Block:
        """log(u) * x / (u - 1) makes up for the rounding of u = 1 + x."""
        whole = x + 1.0
        factor = (whole > _LARGE).choose(1.0, x / (whole - 1.0))
        return whole.equals(1.0).choose(x, whole.call("log") * factor)

    def tanh(self, x: Block) -> Block:
        small = self.expm1(x.call("abs") * -2.0)
        return self._signed_as((small / (small + 2.0)).call("abs"), x)

    def _half_exp(self, size: Block) -> Block:
        """It stays finite a little longer than exp."""
        root = self.exp(size * 0.5)
        return root * 0.5 * root

    def sinh(self, x: Block) -> Block:
        size = x.call("abs")
        grown = self.expm1(size)
        return self._signed_as((size < 20.0).choose((grown + grown / (grown + 1.0)) * 0.5, self._half_exp(size)), x)

    def cosh(self, x: Block) -> Block:
        size = x.call("abs")
        grown = self.exp(size)
        return (size < 20.0).choose((grown + 1.0 / grown) * 0.5, self._half_exp(size))

    def asinh(self, x: Block) -> Block:
        size, square = x.call("abs"), x * x
        near = self.log1p(size + square / (self.sqrt(square + 1.0) + 1.0))
        return self._signed_as((size > _LARGE).choose(size.call("log") + math.log(2), near), x)

    def acosh(self, x: Block) -> Block:
        above = x - 1.0
        near = self.log1p(above + self.sqrt(above * (above + 2.0)))
        return self._nan_where(x < 1.0, (x > _LARGE).choose(x.call("log") + math.log(2), near))

    def atanh(self, x: Block) -> Block:
        size = x.call("abs")
        return self._nan_where(size > 1.0, self._signed_as(self.log1p(size * 2.0 / (1.0 - size)) * 0.5, x))

    def tan(self, x: Block) -> Block:
        return x.call("sin") / x.call("cos")

    def atan(self, x: Block) -> Block:
        """The angle is taken from the nearer axis and halved twice, which leaves a short series."""
        size = x.call("abs")
        small = (size > 1.0).choose(1.0 / size, size)
        for _ in range(2):
            small = small / (self.sqrt(small * small + 1.0) + 1.0)
        terms = [4 * (-1) ** term / (2 * term + 1) for term in range(6 if self._is_single else 12)]
        angle = small * _polynomial(small * small, terms)
        return self._signed_as((size > 1.0).choose(math.pi / 2 - angle, angle), x)

    def asin(self, x: Block) -> Block:
        return self.atan(x / self.sqrt((1.0 - x) * (x + 1.0)))

    def acos(self, x: Block) -> Block:
        return self.atan(self.sqrt((1.0 - x) / (x + 1.0))) * 2.0

    def pow(self, x: Block, y: Block) -> Block:
        base = x.call("abs")
        size = (base.to(dtypes.FLOAT64).call("log") * y.to(dtypes.FLOAT64)).call("exp").to(self.dtype)
        size = (y.equals(0.0) | x.equals(1.0) | (base.equals(1.0) & self._is_infinite(y))).choose(1.0, size)
        is_complex = (x < 0.0) & (x > constant(x.code, -math.inf, self.dtype)) & y.call("floor").differs(y)
        return self._nan_where(is_complex, self._is_odd(y).choose(self._signed_as(size, x), size))

    def rem(self, x: Block, y: Block) -> Block:
        """Long division, which is exact. The `%` of a GPU is not."""
        rest, divisor = (each.call("abs").to(dtypes.FLOAT64) for each in (x, y))
        for shift in reversed(range(0, _WIDEST_QUOTIENT, _DIGIT)):
            step = divisor * constant(x.code, 2.0**shift, dtypes.FLOAT64)
            rest = (rest < step).choose(rest, rest - (rest / step).call("floor") * step)
        return self._signed_as(rest.to(self.dtype), x)

    def mod(self, x: Block, y: Block) -> Block:
        rest = self.rem(x, y)
        moved = ((rest < 0.0) ^ (y < 0.0)).choose(rest + y, rest)
        return rest.equals(0.0).choose(self._signed_as(rest.call("abs"), y), moved)
