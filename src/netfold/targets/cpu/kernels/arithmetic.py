"""Elementwise ops in the kernel language, with exactly their NumPy meaning. None can trap."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence

from netfold.codegen import halves, maths
from netfold.codegen.numbers import Number, built_in, call_by_lane, maximum, minimum, multiply_add, select
from netfold.ir import DType, Op, dtypes
from netfold.lowering.formula import Anchor, Formula, Literal, Load, Term
from netfold.lowering.narrow import MultiplyAdd, Recentre, Requantize
from netfold.lowering.operands import compute_type
from netfold.ops import Activation, Cast, Pointwise
from netfold.targets.cpu.kernels.kernel import Frame


def _safe_divisor(x: Number, y: Number) -> Number:
    """1 in place of the divisors on which a processor traps: 0, and -1 under the lowest value."""
    return select(y.equal(0) | y.equal(-1) if x.dtype.kind == "i" else y.equal(0), 1, y)


def divide(x: Number, y: Number) -> Number:
    if x.dtype.kind == "f":
        return x / y
    quotient = select(y.equal(0), 0, x / _safe_divisor(x, y))
    return select(y.equal(-1), -x, quotient) if x.dtype.kind == "i" else quotient


def _remainder(x: Number, y: Number) -> Number:
    return call_by_lane("fmod", x, y) if x.dtype.kind == "f" else x.remainder(_safe_divisor(x, y))


def _modulo(x: Number, y: Number) -> Number:
    rest = _remainder(x, y)
    zero = built_in("copysign", 0.0, y) if x.dtype.kind == "f" else 0
    return select(rest.equal(0), zero, select((rest < 0) ^ (y < 0), rest + y, rest))


def _shift_left(x: Number, count: Number) -> Number:
    return select(count.within(8 * x.dtype.itemsize), x << count, 0)


def _shift_right(x: Number, count: Number) -> Number:
    bits = 8 * x.dtype.itemsize
    return select(count.within(bits), x >> count, x >> (bits - 1) if x.dtype.kind == "i" else 0)


def _integer_power(frame: Frame, x: Number, exponent: Number) -> Number:
    lanes = max(x.lanes, exponent.lanes)
    result, square = frame.variable(1, x.dtype, lanes), frame.variable(x, lanes=lanes)
    with frame.loop(0, 8 * x.dtype.itemsize) as bit:
        odd = ((exponent >> frame.number(bit).to(x.dtype)) & 1).equal(1)
        result.set(select(odd, result.get() * square.get(), result.get()))
        square.set(square.get() * square.get())
    return select((exponent < 0) & abs(x).unequal(1), 0, result.get())


def _sign(x: Number) -> Number:
    return select(x > 0, 1, select(x < 0, -1, select(x.equal(0), 0, x)))


_EXACT: dict[str, Callable[..., Number]] = {
    "neg": operator.neg,
    "abs": abs,
    "sign": _sign,
    "not": operator.invert,
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": divide,
    "mod": _modulo,
    "rem": _remainder,
    "max": maximum,
    "min": minimum,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "shift_left": _shift_left,
    "shift_right": _shift_right,
    "equal": Number.equal,
    "less": operator.lt,
    "less_equal": operator.le,
    "select": select,
}
_INSTRUCTIONS = ("sqrt", "floor", "ceil", "trunc", "round")
_POLYNOMIALS: dict[str, Callable[[Number], Number]] = {
    "exp": maths.exp,
    "log": maths.log,
    "tanh": maths.tanh,
    "erf": maths.erf,
    "sigmoid": maths.sigmoid,
    "gelu": maths.gelu,
}
_POLYNOMIAL_COST = 20


def has_polynomial(function: str, dtype: DType, fast_math: bool) -> bool:
    return fast_math and function in _POLYNOMIALS and compute_type(dtype) == dtypes.FLOAT32


def term_cost(term: Term) -> int:
    """About how many vector instructions a term takes."""
    if isinstance(term.what, Literal | Anchor):
        return 0
    costly = isinstance(term.what, Pointwise | Activation) and term.what.function not in (*_EXACT, *_INSTRUCTIONS)
    return _POLYNOMIAL_COST if costly else 1


def cost(formula: Formula) -> int:
    return sum(map(term_cost, formula))


def _function(frame: Frame, name: str, operands: Sequence[Number]) -> Number:
    x = operands[0]
    if name in _EXACT:
        return _EXACT[name](*operands)
    if name in _INSTRUCTIONS:
        return built_in(name, x)
    if has_polynomial(name, x.dtype, frame.fast_math):
        return _POLYNOMIALS[name](x)
    if name == "pow" and x.dtype.kind != "f":
        return _integer_power(frame, *operands)
    if name == "sigmoid":
        small = call_by_lane("exp", -abs(x))
        return select(x < 0, small, 1) / (1 + small)
    return call_by_lane(name, *operands)


def rounded(x: Number, dtype: DType) -> Number:
    """`x` as it would be after a store in `dtype`."""
    return halves.widen(halves.narrow(x, dtype), dtype) if dtypes.is_half(dtype) else x


def _requantize(op: Requantize, x: Number) -> Number:
    """Adding 1.5 * 2^23 leaves the nearest integer in the low bits. Only an even addend keeps ties as they were."""
    held, odd = minimum(maximum(x, op.low - op.zero), op.high - op.zero), op.zero % 2
    return ((held + (1.5 * 2**23 + op.zero - odd)).bits_as(dtypes.INT32) + odd).to(op.dtype)


def apply(frame: Frame, op: Op, dtype: DType, operands: Sequence[Number]) -> Number:
    if isinstance(op, Cast):
        return rounded(operands[0].to(compute_type(dtype)), dtype)
    if isinstance(op, MultiplyAdd):
        return multiply_add(*operands)
    if isinstance(op, Requantize):
        return _requantize(op, *operands)
    if isinstance(op, Recentre):
        return (operands[0].unsigned() ^ 0x80).bits_as(dtype)
    assert isinstance(op, Pointwise | Activation)
    return rounded(_function(frame, op.function, operands), dtype)


def compute(
    frame: Frame, formula: Formula, place: int, known: dict[int, Number], load: Callable[[int], Number]
) -> Number:
    """Emits term `place` and what it needs. `known` holds the terms that are already at hand, and gains these."""
    if place not in known:
        term = formula[place]
        if isinstance(term.what, Load):
            known[place] = load(term.what.operand)
        elif isinstance(term.what, Literal):
            known[place] = frame.number(term.what.number, compute_type(term.dtype))
        else:
            assert isinstance(term.what, Op)
            operands = [compute(frame, formula, argument, known, load) for argument in term.arguments]
            if term.what.commutative and isinstance(formula[term.arguments[0]].what, Literal):
                operands.reverse()  # max and min are cheaper with the constant on the right
            known[place] = apply(frame, term.what, term.dtype, operands)
    return known[place]
