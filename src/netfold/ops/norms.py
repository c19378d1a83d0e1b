"""Composites that rescale a tensor by its own statistics along some axes. Gains and shifts are separate ops."""

from __future__ import annotations

from dataclasses import dataclass

from netfold.ir import TensorType, Value, dtypes, require
from netfold.ops.builder import GraphBuilder
from netfold.ops.composite import Composite
from netfold.ops.movement import are_last, require_axes


@dataclass(frozen=True)
class _AlongAxes(Composite):
    axes: tuple[int, ...]

    def permutable(self, *operands: TensorType) -> int:
        """A norm of the last axes stays so, since that is the form that other runtimes have."""
        return not are_last(self.axes, operands[0].rank)

    def infer(self, *operands: TensorType) -> TensorType:
        (x,) = operands
        require_axes(self.axes, x.rank)
        require(dtypes.is_float(x.dtype), f"it is not defined for {x.dtype.name}")
        return x


@dataclass(frozen=True)
class Softmax(_AlongAxes):
    name = "softmax"

    def decompose(self, b: GraphBuilder, *operands: Value) -> Value:
        (x,) = operands
        powers = b.pointwise("exp", b.sub(x, b.reduce("max", x, self.axes)))
        return b.mul(powers, b.div(1, b.reduce("sum", powers, self.axes)))


@dataclass(frozen=True)
class LogSoftmax(_AlongAxes):
    name = "log_softmax"

    def decompose(self, b: GraphBuilder, *operands: Value) -> Value:
        (x,) = operands
        shifted = b.sub(x, b.reduce("max", x, self.axes))
        # The peak's own term, 1, is kept out of the sum, where it would swallow a small total of the others.
        is_peak = b.pointwise("equal", shifted, 0)
        others = b.reduce("sum", b.select(is_peak, 0, b.pointwise("exp", shifted)), self.axes)
        ties = b.sub(b.reduce("sum", b.cast(is_peak, x.dtype), self.axes), 1)
        return b.sub(shifted, b.pointwise("log1p", b.add(others, ties)))


@dataclass(frozen=True)
class RmsNorm(_AlongAxes):
    """x / sqrt(mean(x^2) + epsilon)"""

    name = "rms_norm"
    epsilon: float

    def decompose(self, b: GraphBuilder, *operands: Value) -> Value:
        (x,) = operands
        power = b.reduce("mean", b.mul(x, x), self.axes)
        return b.mul(x, b.div(1, b.pointwise("sqrt", b.add(power, self.epsilon))))


@dataclass(frozen=True)
class LayerNorm(_AlongAxes):
    """(x - mean) / sqrt(variance + epsilon). With other axes it is also instance norm and group norm."""

    name = "layer_norm"
    epsilon: float

    def decompose(self, b: GraphBuilder, *operands: Value) -> Value:
        (x,) = operands
        return RmsNorm(self.axes, self.epsilon).decompose(b, b.sub(x, b.reduce("mean", x, self.axes)))
