"""Recognising activation functions that arrive in pieces."""

from __future__ import annotations

import math

from netfold import ops
from netfold.ir import Value, dtypes
from netfold.ops import GraphBuilder
from netfold.passes.numbers import array_of
from netfold.passes.patterns import (
    Add,
    Clip,
    Div,
    Erf,
    Exp,
    HardSigmoid,
    Mul,
    Neg,
    Product,
    Sigmoid,
    Tanh,
    is_near,
    scalar,
    x,
)
from netfold.rewrite import Outcome, Pattern, decline, rule

_SLOPE, _CUBIC = math.sqrt(2 / math.pi), 0.044715


def _gated(curve: Pattern) -> Pattern:
    """x * (1 + curve) / 2"""
    return Product(Add(curve, 1), 0.5, x) | Mul(Add(Mul(curve, 0.5), 0.5), x)


@rule(_gated(Erf(Mul(x, math.sqrt(0.5)) | Div(x, math.sqrt(2)))))
def recognise_gelu(b: GraphBuilder, x: Value) -> Outcome:
    return b.emit(ops.Activation("gelu"), x)


_cubic = (
    Mul(_SLOPE, Add(x, Product(_CUBIC, x, x, x)))
    | Product(_SLOPE, x, Add(1, Product(_CUBIC, x, x)))
    | Add(Mul(_SLOPE, x), Product(_SLOPE * _CUBIC, x, x, x))
    | Mul(x, Add(_SLOPE, Product(_SLOPE * _CUBIC, x, x)))
)


@rule(_gated(Tanh(_cubic.shared())))
def recognise_gelu_tanh(b: GraphBuilder, x: Value) -> Outcome:
    return b.emit(ops.Activation("gelu_tanh"), x)


@rule(Mul(x, Sigmoid(x)) | Div(x, Add(1, Exp(Neg(x) | Mul(x, -1)))))
def recognise_silu(b: GraphBuilder, x: Value) -> Outcome:
    return b.emit(ops.Activation("silu"), x)


_relu6_of_shifted = Clip(Add(x, 3), parameters=(0, 6))


@rule(
    Mul(_relu6_of_shifted, 1 / 6)
    | Div(_relu6_of_shifted, 6)
    | Clip(Add(Mul(x, scalar("slope")), scalar("offset")), parameters=(0, 1))
)
def recognise_hard_sigmoid(b: GraphBuilder, x: Value, slope: Value | None, offset: Value | None) -> Outcome:
    if not dtypes.is_float(x.dtype):
        return decline("the operand is an integer")
    parameters = (array_of(slope).item(), array_of(offset).item()) if slope and offset else (1 / 6, 0.5)
    return b.emit(ops.Activation("hard_sigmoid", parameters), x)


@rule(Mul(x, HardSigmoid(x).bind("gate")) | Product(_relu6_of_shifted, 1 / 6, x) | Div(Mul(_relu6_of_shifted, x), 6))
def recognise_hard_swish(b: GraphBuilder, x: Value, gate: ops.Activation | None) -> Outcome:
    if not dtypes.is_float(x.dtype):
        return decline("the operand is an integer")
    if gate and not all(map(is_near, gate.parameters, (1 / 6, 0.5))):
        return decline("the gate has another slope or offset")
    return b.emit(ops.Activation("hard_swish"), x)


RULES = (recognise_gelu, recognise_gelu_tanh, recognise_silu, recognise_hard_sigmoid, recognise_hard_swish)
