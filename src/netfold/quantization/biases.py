"""Bias correction: rounded weights shift the mean of each output channel, and the bias can take the shift back."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from netfold import ops
from netfold.ir import Array, Builder, Node, Value
from netfold.quantization.layers import Layer
from netfold.quantization.weights import Narrowed, constant


@dataclass(frozen=True, eq=False)
class Bias:
    """What the addition `node` is to read as its operand number `operand`, before it is broadcast."""

    node: Node
    operand: int
    before: Array
    corrected: Array

    def emit(self, b: Builder) -> Value:
        shape = self.node.output.shape
        value = constant(b, self.corrected)
        return value if value.shape == shape else b.emit(ops.Broadcast(shape), value)


def channel_axis(layer: Layer) -> int:
    """Of the layer's input, and of its result."""
    return 1 if isinstance(layer.node.op, ops.Conv) else layer.node.output.rank - 1


def corrected_bias(layer: Layer, narrowed: Narrowed, addition: Node, bias: Array, means: Array, step: float) -> Bias:
    """bias - (rounded weights - weights) @ means, which are those of the input's channels. Padding is ignored.

    It is a whole number of steps of the sum, for an input with this `step`, since integer runtimes round it so.
    """
    assert narrowed.scales is not None
    change = np.moveaxis(narrowed.widened() - layer.weights, layer.axis, 0)
    outputs, inputs = change.shape[:2]
    by_group = means.reshape(-1, inputs)
    change = change.reshape(len(by_group), -1, inputs, change[0, 0].size).sum(-1)
    shift = np.einsum("goi,gi->go", change, by_group).ravel()
    steps = narrowed.scales.astype(np.float64) * step
    rounded = np.rint((bias - shift) / steps) * steps
    shape = [outputs if axis == channel_axis(layer) else 1 for axis in range(layer.node.output.rank)]
    before, corrected = (np.broadcast_to(each, outputs).astype(np.float32).reshape(shape) for each in (bias, rounded))
    return Bias(addition, int(addition.inputs[0] is layer.node.output), before, corrected)


class ChannelMeans:
    def __init__(self, axis: int) -> None:
        self._axis, self._count = axis, 0
        self._sums: Array = np.zeros(())

    def add(self, array: Array) -> None:
        others = tuple(axis for axis in range(array.ndim) if axis != self._axis)
        self._sums = self._sums + array.sum(others, np.float64)
        self._count += array.size // array.shape[self._axis]

    def result(self) -> Array:
        return self._sums / max(self._count, 1)
