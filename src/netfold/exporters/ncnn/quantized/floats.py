"""ncnn has no integer blobs, so each quantized tensor becomes the floats that it stands for.

A Quantize leaves its clamp. Its rounding is done by the int8 layers that read the tensor, or at an integer output.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from netfold import ops
from netfold.exporters.ncnn.quantized.weighted import Changes, looked_up, weighted
from netfold.exporters.ncnn.weights import FEWEST_IN_A_TABLE
from netfold.ir import Graph, Node, Op, TensorType, Value, dtypes
from netfold.ops import GraphBuilder
from netfold.ops.constants import constant_array
from netfold.ops.quant_params import QuantParams
from netfold.ops.quantized_layers import QuantizedLayer, QuantizedWeights, params_behind
from netfold.passes import apply_rules, pads
from netfold.passes.quantized import INTEGERS, FloatCarriage, counted, rescaled

_ANY = -math.inf, math.inf
_LARGEST = float(np.finfo(np.float32).max)  # a .param file cannot hold infinity
_RANGES = {
    "relu": (0.0, math.inf),
    "hard_swish": (-0.375, math.inf),
    "silu": (-0.2785, math.inf),
    "mish": (-0.3089, math.inf),
    "tanh": (-1.0, 1.0),
    **dict.fromkeys(("sigmoid", "hard_sigmoid", "softmax"), (0.0, 1.0)),
}


class Floats(FloatCarriage):
    """Quantized inputs and outputs become float32, and hold the same integers."""

    most_bytes = 2

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self.changes = Changes()
        self._ranges: dict[Value, tuple[float, float]] = {}

    def run(self) -> Graph:
        floats = super().run()
        return floats if floats is self.graph else apply_rules(floats, pads.RULES)

    def take(self, b: GraphBuilder, integers: Value, params: QuantParams) -> Value:
        numbers = rescaled(b, b.input(integers.name, dtypes.FLOAT32, integers.shape), INTEGERS, params)
        self._ranges[numbers] = params.bounds
        return numbers

    def move(self, b: GraphBuilder, op: Op, operands: list[Value], type: TensorType, params: QuantParams) -> Value:
        return self._emit(b, op, operands, [type])[0]

    def give(self, b: GraphBuilder, numbers: Value, params: QuantParams) -> Value:
        return counted(b, numbers, params)

    def other(self, b: GraphBuilder, node: Node, operands: list[Value]) -> Value | Sequence[Value]:
        op, found = node.op, None
        if isinstance(op, ops.Gather):
            table, params = constant_array(node.inputs[0]), self.wanted.get(node.output)
            if weights := QuantizedWeights.of(node.inputs[0]):
                found = looked_up(b, op, weights, operands[1])
            elif (
                params
                and table is not None
                and (found := looked_up(b, op, QuantizedWeights(table, params), operands[1]))
            ):
                self.carried[node.output] = params  # the rows are dequantized afterwards
        elif len(operands) == 2 and (layer := QuantizedLayer.of(op, node.inputs[1])):
            found = weighted(b, op, operands[0], params_behind(node.inputs[0]), layer, self.changes)
        if found is None and any(map(_has_many_scales, node.inputs)) and not QuantizedWeights.of(node.output):
            self.changes.widened.append(node.origin)
        return found or self._emit(b, op, operands, [value.type for value in node.outputs])

    def _emit(self, b: GraphBuilder, op: Op, operands: list[Value], types: list[TensorType]) -> tuple[Value, ...]:
        """Follows the range of the result."""
        results = b.append(op, operands, types)
        if isinstance(op, ops.Activation) and op.function == "clip":
            self._ranges[results[0]] = min(op.parameters), op.parameters[1]
        elif op.selected(operands) or op.label in ("average_pool", "reduce_mean"):
            ends = [end for operand in operands for end in self._ranges.get(operand, _ANY)]
            ends += [0.0, op.value if isinstance(op, ops.Pad) else 0.0]
            self._ranges[results[0]] = min(ends), max(ends)
        elif op.label in _RANGES:
            self._ranges[results[0]] = _RANGES[op.label]
        return results

    def round(self, b: GraphBuilder, x: Value, params: QuantParams) -> Value:
        """A bound is left out where all that can pass it would round to it. A clamp just before it joins it."""
        (low, high), (least, most), slack = params.bounds, self._ranges.get(x, _ANY), params.scale * 0.49
        clamps_below, clamps_above = least < low - slack, most > high + slack
        if not clamps_below and not clamps_above:
            return x
        bounds = low if clamps_below else -_LARGEST, high if clamps_above else _LARGEST
        reached = min(max(least, bounds[0]), bounds[1]), max(min(most, bounds[1]), bounds[0])
        if x.op and x.op.label in ("relu", "clip"):
            x, bounds = x.operands[0], reached
        result = b.emit(ops.Activation("clip", bounds), x)
        self._ranges[result] = reached
        return result


def _has_many_scales(value: Value) -> bool:
    weights = QuantizedWeights.of(value)
    return bool(weights and weights.integers.size >= FEWEST_IN_A_TABLE and np.ptp(weights.params.scales))
