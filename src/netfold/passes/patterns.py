"""Patterns for the canonical ops, so that a rule reads like the model code that it matches.

`Mul(x, Sigmoid(x))` matches in either order and captures `x`. Keywords are attributes that the op must have, and a
constructor without operands takes any. A plain number matches a constant filled with it.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from netfold import ops
from netfold.ir import Op, Value, dtypes
from netfold.ops.constants import compact_constant, scalar_constant
from netfold.rewrite import Apply, Chain, Pattern, Where, variable

Operand: TypeAlias = Pattern | float

_FLOAT32_ROUNDING = 4 * 2.0**-23  # exporters print constants with seven digits, or compute them in float32
_LARGEST_COPIED = 16384  # bytes

x, y, w = variable("x"), variable("y"), variable("w")
anything = Where()


def is_near(found: float, wanted: float) -> bool:
    """Equal within float32 rounding. A whole number has no rounding, so it must be exact."""
    return found == wanted or (wanted % 1 != 0 and math.isclose(found, wanted, rel_tol=_FLOAT32_ROUNDING))


def number(wanted: float) -> Pattern:
    """A constant filled with `wanted`, as nearly as its type can hold it. Zero has either sign."""

    def test(value: Value) -> bool:
        found = scalar_constant(value)
        if found is None:
            return False
        return is_near(found, wanted) or (dtypes.is_half(value.dtype) and found == np.array(wanted, value.dtype).item())

    return Where(test)


def is_constant(value: Value) -> bool:
    return compact_constant(value) is not None


def constant(name: str) -> Pattern:
    """Captures a constant, perhaps broadcast."""
    return Where(is_constant).capture(name)


def scalar(name: str) -> Pattern:
    """Captures a constant that is one number, perhaps broadcast."""
    return Where(lambda value: scalar_constant(value) is not None).capture(name)


def own_constant(name: str) -> Pattern:
    """Captures a constant that a rule may replace by a changed copy: a small one, or one that nothing else reads."""

    def is_small(value: Value) -> bool:
        array = compact_constant(value)
        return array is not None and array.nbytes <= _LARGEST_COPIED

    return (Where(is_small) | Apply(ops.Constant)).capture(name)


def _as_patterns(operands: tuple[Operand, ...]) -> tuple[Pattern, ...]:
    return tuple(operand if isinstance(operand, Pattern) else number(operand) for operand in operands)


@dataclass(frozen=True)
class Constructor:
    """Makes the patterns of one kind of op."""

    op_class: type[Op] | tuple[type[Op], ...]
    label: str | None = None

    def __call__(self, *operands: Operand, **attributes: Any) -> Apply:
        return Apply(self.op_class, _as_patterns(operands) or None, attributes, self.label)


def pointwise(function: str) -> Constructor:
    return Constructor(ops.Pointwise, function)


def activation(function: str) -> Constructor:
    return Constructor(ops.Activation, function)


def _chain(link: Constructor) -> Callable[..., Pattern]:
    return lambda *terms: Chain(link(), _as_patterns(terms))


Add, Sub, Mul, Div, Pow = map(pointwise, ("add", "sub", "mul", "div", "pow"))
Max, Min, Equal, Select = map(pointwise, ("max", "min", "equal", "select"))
Neg, Exp, Log, Sqrt, Erf, Tanh, Sigmoid = map(pointwise, ("neg", "exp", "log", "sqrt", "erf", "tanh", "sigmoid"))
Relu, Clip, HardSigmoid = map(activation, ("relu", "clip", "hard_sigmoid"))
Elementwise, Activation, Cast = map(Constructor, (ops.Elementwise, ops.Activation, ops.Cast))

# Terms in any order, with any brackets. Matching is quickest with the rarest term first.
Product = _chain(Mul)

Reshape, Transpose, Broadcast, Assume = map(Constructor, (ops.Reshape, ops.Transpose, ops.Broadcast, ops.Assume))
Slice, Concat, Pad, Gather = map(Constructor, (ops.Slice, ops.Concat, ops.Pad, ops.Gather))
Conv, ConvTranspose, MatMul, Pool = map(Constructor, (ops.Conv, ops.ConvTranspose, ops.MatMul, ops.Pool))
MaxPool, AveragePool = (Constructor(ops.Pool, f"{kind}_pool") for kind in ("max", "average"))
ReduceSum, ReduceMean, ReduceMax = (Constructor(ops.Reduce, f"reduce_{kind}") for kind in ("sum", "mean", "max"))
Softmax, LogSoftmax, LayerNorm, RmsNorm = map(Constructor, (ops.Softmax, ops.LogSoftmax, ops.LayerNorm, ops.RmsNorm))


def spread(pattern: Pattern) -> Pattern:
    """`pattern`, perhaps broadcast."""
    return Broadcast(pattern) | pattern
