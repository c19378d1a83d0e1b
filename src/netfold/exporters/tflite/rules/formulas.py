"""Elementwise functions that a runtime lacks, in terms of those that it has."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

from netfold import ops
from netfold.exporters.tflite.builder import BuiltinBuilder
from netfold.exporters.tflite.rules.pointwise import broadcasting, plain_cast, safe_divisor
from netfold.ir import Value, dtypes
from netfold.rewrite import Apply, Outcome, decline, rule

# Abramowitz and Stegun, 7.1.26: erfc(x) = t p(t) exp(-x^2) within 1.5e-7, where t = 1 / (1 + 0.3275911 x).
_ERFC = (0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429)
_SMALL = 0.125  # below this, five terms of a series are as exact as float32, and a closed form cancels
_LARGE = 1e9  # beyond this, x^2 + 1 is x^2, which may overflow


def _polynomial(b: BuiltinBuilder, x: Value, coefficients: Sequence[float]) -> Value:
    total = b.mul(x, coefficients[-1])
    for coefficient in coefficients[-2:0:-1]:
        total = b.mul(b.add(total, coefficient), x)
    return b.add(total, coefficients[0])


def _near_zero(b: BuiltinBuilder, x: Value, series: Value, otherwise: Value) -> Value:
    """`series` is the function over x."""
    return b.select(b.less(b.pointwise("abs", x), _SMALL), b.mul(x, series), otherwise)


def _odd(b: BuiltinBuilder, x: Value, of_magnitude: Value) -> Value:
    return b.select(b.less(x, 0), b.pointwise("neg", of_magnitude), of_magnitude)


def _erf(b: BuiltinBuilder, x: Value) -> Value:
    t, square = b.div(1, b.add(b.mul(b.pointwise("abs", x), 0.3275911), 1)), b.mul(x, x)
    tail = b.mul(b.mul(t, _polynomial(b, t, _ERFC)), b.pointwise("exp", b.pointwise("neg", square)))
    series = _polynomial(b, square, [2 / math.sqrt(math.pi) * term for term in (1, -1 / 3, 1 / 10)])
    return _near_zero(b, x, series, _odd(b, x, b.sub(1, tail)))


def _expm1(b: BuiltinBuilder, x: Value) -> Value:
    series = _polynomial(b, x, [1 / math.factorial(power) for power in range(1, 6)])
    return _near_zero(b, x, series, b.sub(b.pointwise("exp", x), 1))


def _log1p(b: BuiltinBuilder, x: Value) -> Value:
    series = _polynomial(b, x, [(-1) ** power / (power + 1) for power in range(7)])
    return _near_zero(b, x, series, b.pointwise("log", b.add(x, 1)))


def _half_exp(b: BuiltinBuilder, x: Value) -> Value:
    return b.pointwise("exp", b.sub(x, math.log(2)))


def _sinh(b: BuiltinBuilder, x: Value) -> Value:
    series = _polynomial(b, b.mul(x, x), (1, 1 / 6, 1 / 120))
    return _near_zero(b, x, series, b.sub(_half_exp(b, x), _half_exp(b, b.pointwise("neg", x))))


def _log_with_root(b: BuiltinBuilder, x: Value, radicand: Value) -> Value:
    """log(x + sqrt(radicand)), where the radicand is x^2 + 1 or x^2 - 1."""
    far = b.add(b.pointwise("log", x), math.log(2))
    return b.select(b.less(_LARGE, x), far, b.pointwise("log", b.add(x, b.pointwise("sqrt", radicand))))


def _asinh(b: BuiltinBuilder, x: Value) -> Value:
    closed = _odd(b, x, _log_with_root(b, b.pointwise("abs", x), b.add(b.mul(x, x), 1)))
    return _near_zero(b, x, _polynomial(b, b.mul(x, x), (1, -1 / 6, 3 / 40)), closed)


def _angle(b: BuiltinBuilder, rise: Value, run: Value) -> Value:
    return b.builtin("ATAN2", [rise, run], rise.shape)


def _other_leg(b: BuiltinBuilder, x: Value) -> Value:
    return b.pointwise("sqrt", b.mul(b.sub(1, x), b.add(x, 1)))


def _sign(b: BuiltinBuilder, x: Value) -> Value:
    return b.select(b.less(0, x), 1, b.select(b.less(x, 0), b.sub(b.scalar(0, x.dtype), 1), x))


def _remainder(b: BuiltinBuilder, x: Value, y: Value) -> Value:
    if dtypes.is_float(x.dtype):
        return _odd(b, x, b.pointwise("mod", b.pointwise("abs", x), b.pointwise("abs", y)))
    floored = b.pointwise("mod", x, y)
    differs = b.pointwise("xor", b.less(x, 0), b.less(y, 0))
    moves = b.pointwise("and", differs, b.pointwise("not", b.pointwise("equal", floored, 0)))
    return b.select(moves, b.sub(floored, y), floored)


def _exact_quotient(b: BuiltinBuilder, x: Value, y: Value) -> Value:
    """For a multiple of y. No kernel divides int64, so each float32 estimate takes some 20 bits off what is left.

    The first is a little low, which keeps it in range.
    """
    if b.has("FLOOR_DIV", x.dtype):
        return broadcasting(b, "FLOOR_DIV", [x, y], x.dtype)
    divisor, parts = b.cast(y, dtypes.FLOAT32), []
    for share in (1 - 2**-20, 1, 1, 1):
        estimate = b.div(b.cast(x, dtypes.FLOAT32), divisor)
        parts.append(plain_cast(b, b.pointwise("round", estimate if share == 1 else b.mul(estimate, share)), x.dtype))
        x = b.sub(x, b.mul(parts[-1], y))
    return functools.reduce(b.add, parts)


def _quotient(b: BuiltinBuilder, x: Value, y: Value) -> Value:
    """Toward zero. Once the remainder is taken off, rounding down does no harm."""
    whole = b.sub(x, b.pointwise("rem", x, y))
    floored = _exact_quotient(b, whole, safe_divisor(b, y))
    return b.mul(floored, b.select(b.pointwise("equal", safe_divisor(b, y), y), 1, y))


def _modulo(b: BuiltinBuilder, x: Value, y: Value) -> Value:
    y = safe_divisor(b, y)
    return b.sub(x, b.mul(broadcasting(b, "FLOOR_DIV", [x, y], x.dtype), y))


_ON_NUMBERS: dict[str, Callable[..., Value]] = {"sign": _sign, "rem": _remainder}
_ON_FLOATS: dict[str, Callable[..., Value]] = {
    **_ON_NUMBERS,
    "erf": _erf,
    "expm1": _expm1,
    "log1p": _log1p,
    "ceil": lambda b, x: b.pointwise("neg", b.pointwise("floor", b.pointwise("neg", x))),
    "trunc": lambda b, x: b.select(b.less(x, 0), b.pointwise("ceil", x), b.pointwise("floor", x)),
    "tan": lambda b, x: b.div(b.pointwise("sin", x), b.pointwise("cos", x)),
    "atan": lambda b, x: _angle(b, x, b.full(x.shape, 1, x.dtype)),
    "asin": lambda b, x: _angle(b, x, _other_leg(b, x)),
    "acos": lambda b, x: _angle(b, _other_leg(b, x), x),
    "sinh": _sinh,
    "cosh": lambda b, x: b.add(_half_exp(b, x), _half_exp(b, b.pointwise("neg", x))),
    "asinh": _asinh,
    "acosh": lambda b, x: _log_with_root(b, x, b.mul(b.sub(x, 1), b.add(x, 1))),
    "atanh": lambda b, x: b.mul(b.sub(b.pointwise("log1p", x), b.pointwise("log1p", b.pointwise("neg", x))), 0.5),
}
# For int32 and int64, to which the others are widened.
_ON_INTEGERS: dict[str, Callable[..., Value]] = {
    **_ON_NUMBERS,
    "div": _quotient,
    "mod": _modulo,
    "neg": lambda b, x: b.sub(0, x),
    "abs": lambda b, x: b.max(x, b.sub(0, x)),
    "not": lambda b, x: b.sub(-1, x),
    "max": lambda b, x, y: b.select(b.less(x, y), y, x),
    "min": lambda b, x, y: b.select(b.less(x, y), x, y),
    "select": lambda b, flag, x, y: b.add(y, b.mul(b.cast(flag, x.dtype), b.sub(x, y))),  # exact, since both wrap
}
_ON_BOOLS: dict[str, Callable[..., Value]] = {
    "max": lambda b, x, y: b.pointwise("or", x, y),
    "min": lambda b, x, y: b.pointwise("and", x, y),
}
_FORMULAS = {"float32": _ON_FLOATS, "int32": _ON_INTEGERS, "int64": _ON_INTEGERS, "bool": _ON_BOOLS}


@rule(Apply(ops.Pointwise).bind("op"), priority=-6)
def formula(b: BuiltinBuilder, root: Value, op: ops.Pointwise) -> Outcome:
    spell = _FORMULAS.get(root.operands[-1].dtype.name, {}).get(op.function)
    return spell(b, *root.operands) if spell else decline("there is no formula")


RULES = (formula,)
