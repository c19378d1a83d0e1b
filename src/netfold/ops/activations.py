"""Activation functions, as rows of one table."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from netfold.ir import TensorType, Value, dtypes, require
from netfold.ops.builder import GraphBuilder
from netfold.ops.composite import Composite
from netfold.ops.pointwise import Elementwise


def _clip(b: GraphBuilder, x: Value, *limits: float) -> Value:
    """A limit beyond the range of an integer type acts as the end of that range."""
    low, high = (min(max(limit, dtypes.lowest(x.dtype)), dtypes.highest(x.dtype)) for limit in limits)
    return b.min(b.max(x, low), high)


def _gelu(b: GraphBuilder, x: Value) -> Value:
    return b.mul(b.mul(x, 0.5), b.add(b.pointwise("erf", b.mul(x, math.sqrt(0.5))), 1))


def _gelu_tanh(b: GraphBuilder, x: Value) -> Value:
    """x * (1 + tanh(u)) / 2 is x * sigmoid(2u), where u = sqrt(2 / pi) * (x + 0.044715 x^3)."""
    scale = 2 * math.sqrt(2 / math.pi)
    return b.mul(x, b.pointwise("sigmoid", b.mul(x, b.add(b.mul(b.mul(x, x), 0.044715 * scale), scale))))


def _hard_sigmoid(b: GraphBuilder, x: Value, slope: float, offset: float) -> Value:
    return b.min(b.max(b.add(b.mul(x, slope), offset), 0), 1)


def _softplus(b: GraphBuilder, x: Value) -> Value:
    """log(1 + exp(x)) without the overflow."""
    return b.add(b.max(x, 0), b.pointwise("log1p", b.pointwise("exp", b.pointwise("neg", b.pointwise("abs", x)))))


# A row is the number of parameters, and the definition.
ACTIVATIONS: dict[str, tuple[int, Callable[..., Value]]] = {
    "relu": (0, lambda b, x: b.max(x, 0)),
    "clip": (2, _clip),
    "leaky_relu": (1, lambda b, x, slope: b.select(b.less(x, 0), b.mul(x, slope), x)),
    "elu": (1, lambda b, x, scale: b.select(b.less(x, 0), b.mul(b.pointwise("expm1", x), scale), x)),
    "gelu": (0, _gelu),
    "gelu_tanh": (0, _gelu_tanh),
    "silu": (0, lambda b, x: b.mul(x, b.pointwise("sigmoid", x))),
    "hard_sigmoid": (2, _hard_sigmoid),
    "hard_swish": (0, lambda b, x: b.mul(x, _hard_sigmoid(b, x, 1 / 6, 0.5))),
    "softplus": (0, _softplus),
    "mish": (0, lambda b, x: b.mul(x, b.pointwise("tanh", _softplus(b, x)))),
}


@dataclass(frozen=True)
class Activation(Composite, Elementwise):
    name = "activation"
    function: str
    parameters: tuple[float, ...] = ()

    @property
    def label(self) -> str:
        return self.function

    def infer(self, *operands: TensorType) -> TensorType:
        (x,) = operands
        require(self.function in ACTIVATIONS, "there is no such activation")
        count = ACTIVATIONS[self.function][0]
        require(len(self.parameters) == count, f"it takes {count} parameters")
        on_integers = self.function in ("relu", "clip") and dtypes.is_integer(x.dtype)
        require(not on_integers or not any(map(math.isnan, self.parameters)), "NaN cannot limit integers")
        require(dtypes.is_float(x.dtype) or on_integers, f"it is not defined for {x.dtype.name}")
        return x

    def decompose(self, b: GraphBuilder, *operands: Value) -> Value:
        return ACTIVATIONS[self.function][1](b, *operands, *self.parameters)


@dataclass(frozen=True)
class PRelu(Composite, Elementwise):
    """x where it is not negative, and x * slope elsewhere."""

    name = "prelu"

    def infer(self, *operands: TensorType) -> TensorType:
        x, slope = operands
        require(x == slope and x.dtype != dtypes.BOOL, "the operands must have the same numeric type and shape")
        return x

    def decompose(self, b: GraphBuilder, *operands: Value) -> Value:
        x, slope = operands
        return b.select(b.less(x, 0), b.mul(x, slope), x)
