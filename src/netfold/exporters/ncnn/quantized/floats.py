"""ncnn has no integer blobs, so each quantised tensor becomes the floats that it stands for.

A Quantize leaves its clamp. Its rounding is done by the int8 layers that read the tensor, or at an integer output.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from netfold import ops
from netfold.exporters.ncnn.quantized.numbers import Grid, Steps, grid_of, steps_of
from netfold.exporters.ncnn.quantized.weighted import Changes, looked_up, weighted
from netfold.exporters.ncnn.weights import FEWEST_IN_A_TABLE
from netfold.ir import Graph, Node, Op, Output, TensorType, Value, dtypes
from netfold.ir.graph import schedule
from netfold.ops import GraphBuilder
from netfold.ops.constants import constant_array
from netfold.passes import apply_rules, pads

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
_MOVES = (ops.Reshape, ops.Transpose, ops.Slice, ops.Broadcast, ops.Assume, ops.Pad, ops.Concat, ops.Gather)


@dataclass(frozen=True)
class Floats:
    """`requantised` says that activations are rounded otherwise than in the source."""

    graph: Graph
    changes: Changes
    requantised: bool


def in_floats(graph: Graph) -> Floats:
    """Quantised inputs and outputs become float32, and hold the same integers."""
    if not any(isinstance(node.op, ops.Quantize | ops.Dequantize) for node in graph.nodes):
        return Floats(graph, Changes(), False)
    copier = _Copier(graph)
    for node in graph.nodes:
        copier.add(node)
    outputs = tuple(Output(output.name, copier.output(output)) for output in graph.outputs)
    nodes = schedule(copier.b.nodes, (output.value for output in outputs), graph.guards)
    floats = apply_rules(Graph(tuple(copier.b.inputs), outputs, nodes, graph.guards), pads.RULES)
    return Floats(floats, copier.changes, bool(copier.numbers))


def _only_moves(op: Op) -> bool:
    """Each element of its result is one of an operand, or a pad's value."""
    is_nearest = isinstance(op, ops.Resize) and op.mode == "nearest" and not op.region
    return isinstance(op, _MOVES) or is_nearest or op.label in ("max_pool", "reduce_max", "reduce_min")


def _moved(node: Node) -> tuple[Value, ...]:
    return node.inputs if isinstance(node.op, ops.Concat) else node.inputs[: _only_moves(node.op)]


def _wanted_grids(graph: Graph) -> dict[Value, Grid]:
    """Of the values that are dequantised, perhaps after moves."""
    grids = {}
    for node in reversed(graph.nodes):
        if isinstance(node.op, ops.Dequantize) and (grid := grid_of(node)):
            grids[node.inputs[0]] = grid
        elif node.output in grids:
            grids.update(dict.fromkeys(_moved(node), grids[node.output]))
    return grids


class _Copier:
    """Its tables are by the values of the source, except `ranges`, which is by those of the copy."""

    def __init__(self, graph: Graph) -> None:
        self.b, self.changes = GraphBuilder(), Changes()
        self.copies: dict[Value, Value] = {}
        self.numbers: dict[Value, Value] = {}  # for integers: the floats that they stand for on their grid
        self.grids: dict[Value, Grid] = {}
        self.steps: dict[Value, Steps] = {}
        self.ranges: dict[Value, tuple[float, float]] = {}
        self.wanted = _wanted_grids(graph)
        for value in graph.inputs:
            self.b.origin = value.name
            if grid := self.wanted.get(value):
                numbers = self._regridded(self.b.input(value.name, dtypes.FLOAT32, value.shape), 0, 1, grid)
                self.numbers[value], self.grids[value], self.ranges[numbers] = numbers, grid, grid.range
            else:
                self.copies[value] = self.b.input(value.name, value.dtype, value.shape)

    def add(self, node: Node) -> None:
        self.b.origin = node.origin
        op, result, grid = node.op, node.output, grid_of(node)
        carried = [value for value in node.inputs if value in self.numbers]
        if grid and isinstance(op, ops.Quantize):
            self.numbers[result], self.grids[result] = self._clamped(self._copy(node.inputs[0]), grid), grid
        elif grid and carried:
            self.copies[result], self.grids[result] = self._on(node.inputs[0], grid), grid
        elif self._moves_numbers(node):
            grid = self.grids[result] = self.grids[carried[0]]
            op = dataclasses.replace(op, value=grid.number(op.value)) if isinstance(op, ops.Pad) else op
            operands = [self._on(v, grid) if v in _moved(node) else self._copy(v) for v in node.inputs]
            (self.numbers[result],) = self._emit(op, operands, [TensorType(dtypes.FLOAT32, result.shape)])
        elif (looked := self._from_integer_table(node)) is not None:
            self.numbers[result], self.grids[result] = looked, self.wanted[result]
        elif (layer := self._with_weights(node)) is not None:
            self.copies[result] = layer
        else:
            copies = self._emit(op, [self._copy(value) for value in node.inputs], (v.type for v in node.outputs))
            self.copies.update(zip(node.outputs, copies))
            self._follow(node)

    def output(self, output: Output) -> Value:
        self.b.origin = output.name
        return self._integers(output.value) if output.value in self.numbers else self.copies[output.value]

    def _follow(self, node: Node) -> None:
        """Records what a node that was copied as it is says about grids and weights."""
        op, result = node.op, node.output
        weights = [self.steps[value] for value in node.inputs if value in self.steps]
        if steps := steps_of(node):
            self.steps[result] = steps
        elif weights and isinstance(op, ops.Transpose | ops.Reshape):
            self.steps[result] = weights[0].moved(op)
        elif any(each.counts.size >= FEWEST_IN_A_TABLE and np.ptp(each.scales) for each in weights):
            self.changes.widened.append(node.origin)
        elif _only_moves(op) and not (isinstance(op, ops.Pad) and op.value):
            grid, *others = {self.grids.get(value) for value in _moved(node)}
            if grid and not others:
                self.grids[result] = grid

    def _moves_numbers(self, node: Node) -> bool:
        computed = [value for value in _moved(node) if constant_array(value) is None]
        return bool(computed) and all(value in self.numbers for value in computed)

    def _from_integer_table(self, node: Node) -> Value | None:
        """A lookup whose result is dequantised afterwards."""
        grid = self.wanted.get(node.output)
        if not isinstance(node.op, ops.Gather) or not grid or (table := constant_array(node.inputs[0])) is None:
            return None
        steps = Steps(table.astype(np.float32) - grid.zero, np.broadcast_to(np.float32(grid.scale), table.shape))
        return looked_up(self.b, node.op, steps, self._copy(node.inputs[1]))

    def _with_weights(self, node: Node) -> Value | None:
        if len(node.inputs) != 2:
            return None
        first, second = node.inputs
        if isinstance(node.op, ops.Gather) and first in self.steps:
            return looked_up(self.b, node.op, self.steps[first], self._copy(second))
        if second in self.steps:
            x, grid = self._copy(first), self.grids.get(first)
            return weighted(self.b, node.op, x, grid, self.steps[second], self.changes)
        return None

    def _emit(self, op: Op, operands: list[Value], types: Iterable[TensorType]) -> tuple[Value, ...]:
        node = Node(op, operands, types, self.b.origin)
        self.b.nodes.append(node)
        if isinstance(op, ops.Activation) and op.function == "clip":
            self.ranges[node.output] = min(op.parameters), op.parameters[1]
        elif _only_moves(op) or op.label in ("average_pool", "reduce_mean"):
            ends = [end for operand in operands for end in self.ranges.get(operand, _ANY)]
            ends += [0.0, op.value if isinstance(op, ops.Pad) else 0.0]
            self.ranges[node.output] = min(ends), max(ends)
        elif op.label in _RANGES:
            self.ranges[node.output] = _RANGES[op.label]
        return node.outputs

    def _clamped(self, x: Value, grid: Grid) -> Value:
        """A bound is left out where all that can pass it would round to it. A clamp just before it joins it."""
        (low, high), (least, most), slack = grid.range, self.ranges.get(x, _ANY), grid.scale * 0.49
        clamps_below, clamps_above = least < low - slack, most > high + slack
        if not clamps_below and not clamps_above:
            return x
        bounds = low if clamps_below else -_LARGEST, high if clamps_above else _LARGEST
        reached = min(max(least, bounds[0]), bounds[1]), max(min(most, bounds[1]), bounds[0])
        if x.op and x.op.label in ("relu", "clip"):
            x, bounds = x.operands[0], reached
        result = self.b.emit(ops.Activation("clip", bounds), x)
        self.ranges[result] = reached
        return result

    def _regridded(self, x: Value, zero: int, scale: float, grid: Grid) -> Value:
        """From the numbers that some integers stand for with `zero` and `scale`, those that they do on `grid`."""
        x = x if zero == grid.zero else self.b.add(x, (zero - grid.zero) * float(scale))
        return x if scale == grid.scale else self.b.mul(x, grid.scale / scale)

    def _on(self, integers: Value, grid: Grid) -> Value:
        if integers not in self.numbers:
            return self._regridded(self.b.cast(self.copies[integers], dtypes.FLOAT32), 0, 1, grid)
        own = self.grids[integers]
        return self._regridded(self.numbers[integers], own.zero, own.scale, grid)

    def _integers(self, value: Value) -> Value:
        """As floats."""
        grid = self.grids[value]
        counts = self.b.pointwise("round", self.b.div(self.numbers[value], grid.scale))
        return self.b.add(counts, float(grid.zero)) if grid.zero else counts

    def _copy(self, value: Value) -> Value:
        """Where integers are read as integers, the cast to them is refused later."""
        if value not in self.copies:
            self.copies[value] = self.b.cast(self._integers(value), value.dtype)
        return self.copies[value]
