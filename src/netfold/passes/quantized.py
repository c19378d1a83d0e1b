"""Quantized activations, for the targets and formats that compute on them.

The rules here are in no stage of the pipeline, which keeps one spelling for a quantized layer.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from netfold import ops
from netfold.ir import Graph, Node, Op, Output, TensorType, Value, dtypes
from netfold.ir.rebuilding import rebuild
from netfold.ops import GraphBuilder
from netfold.ops.constants import constant_array
from netfold.ops.quant_params import QuantParams
from netfold.passes.algebra import clip_limits
from netfold.passes.patterns import Constructor, Conv, Pad, anything, w, x
from netfold.rewrite import Outcome, decline, rule

Quantize, Dequantize = Constructor(ops.Quantize), Constructor(ops.Dequantize)


@rule(Conv(Dequantize(Pad(x).bind("pad"), anything, anything).capture("numbers").shared(), w).bind("conv"))
def fold_quantized_pad(b: GraphBuilder, x: Value, w: Value, numbers: Value, pad: ops.Pad, conv: ops.Conv) -> Outcome:
    """A border of zero points stands for the zeros that a convolution pads with."""
    params = QuantParams.per_tensor(numbers)
    if params is None or (pad.mode, pad.value) != ("constant", params.zero) or not pad.grows_only(conv.spatial_axes):
        return decline("the pad is no spatial border of zeros")
    padding = tuple((own[0] + more[0], own[1] + more[1]) for own, more in zip(conv.padding, pad.amounts[2:]))
    return b.emit(replace(conv, padding=padding), params.emit(b, ops.Dequantize, x), w)


def unclamped(x: Value, params: QuantParams) -> tuple[Value, int, int]:
    """What lies before any clamp that gives `x`, and the integers that it saturates at. Quantizing keeps order."""
    clamp = x.op if isinstance(x.op, ops.Activation) and x.op.function in ("relu", "clip") else None
    limits = np.array(clip_limits(clamp, x.dtype) if clamp else np.nan, np.float32)
    if np.isnan(limits).any():
        return x, int(dtypes.lowest(params.dtype)), int(dtypes.highest(params.dtype))
    low, high = params.quantize(limits).tolist()
    return x.operands[0], min(low, high), high


class FloatCarriage:
    """Rebuilds a graph so that each quantized activation is carried as the floats that its integers stand for.

    Every rule for floats then works on it. A format says how such a tensor comes in, is rounded and goes out.
    """

    most_bytes = 1

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.carried: dict[Value, QuantParams] = {}  # by the integers of the source
        self.wanted: dict[Value, QuantParams] = {}  # the integers that are dequantized, perhaps after moves
        for node in reversed(graph.nodes):
            if isinstance(node.op, ops.Dequantize) and (params := self._params(node)):
                self.wanted[node.inputs[0]] = params
            elif node.output in self.wanted:
                self.wanted.update(dict.fromkeys(node.selected, self.wanted[node.output]))

    def run(self) -> Graph:
        if not any(isinstance(node.op, ops.Quantize | ops.Dequantize) for node in self.graph.nodes):
            return self.graph
        return rebuild(self.graph, self._change, GraphBuilder(), start=self._start, finish=self._finish)

    def take(self, b: GraphBuilder, integers: Value, params: QuantParams) -> Value:
        """The floats for an input."""
        raise NotImplementedError

    def round(self, b: GraphBuilder, x: Value, params: QuantParams) -> Value:
        raise NotImplementedError

    def move(self, b: GraphBuilder, op: Op, operands: list[Value], type: TensorType, params: QuantParams) -> Value:
        raise NotImplementedError

    def give(self, b: GraphBuilder, numbers: Value, params: QuantParams) -> Value:
        """An output's integers."""
        raise NotImplementedError

    def other(self, b: GraphBuilder, node: Node, operands: list[Value]) -> Value | Sequence[Value]:
        """Any other node, on operands of their own types."""
        raise NotImplementedError

    def _params(self, node: Node) -> QuantParams | None:
        is_plain = node.output.type.ranked and 0 not in node.output.shape
        return QuantParams.per_tensor(node.output, self.most_bytes) if is_plain else None

    def _start(self, b: GraphBuilder, value: Value) -> Value | None:
        if value not in self.wanted:
            return None
        self.carried[value] = self.wanted[value]
        return self.take(b, value, self.wanted[value])

    def _finish(self, b: GraphBuilder, output: Output, value: Value) -> Value:
        return self.give(b, value, self.carried[output.value]) if output.value in self.carried else value

    def _change(self, b: GraphBuilder, node: Node, operands: list[Value]) -> Value | Sequence[Value]:
        op, params = node.op, self._params(node)
        if params and isinstance(op, ops.Quantize):
            self.carried[node.output] = params
            return self.round(b, operands[0], params)
        if params and node.inputs[0] in self.carried:
            return rescaled(b, operands[0], self.carried[node.inputs[0]], params)
        computed = [value for value in node.selected if constant_array(value) is None]
        if computed and all(value in self.carried for value in computed) and 0 not in node.output.shape:
            params = self.carried[node.output] = self.carried[computed[0]]
        else:
            params = None
        for place, old in enumerate(node.inputs):
            own = self.carried.get(old)
            if params and old in node.selected:
                operands[place] = rescaled(b, b.cast(operands[place], dtypes.FLOAT32), own or INTEGERS, params)
            elif own:
                operands[place] = b.cast(counted(b, operands[place], own), old.dtype)
        if params is None:
            return self.other(b, node, operands)
        if isinstance(op, ops.Pad) and op.mode == "constant":
            op = replace(op, value=params.dequantize(np.array(op.value)).item())
        return self.move(b, op, operands, TensorType(dtypes.FLOAT32, node.output.shape), params)


INTEGERS = QuantParams.single(1)  # each stands for itself


def rescaled(b: GraphBuilder, x: Value, old: QuantParams, new: QuantParams) -> Value:
    """From the numbers that some integers stand for by `old`, those that they stand for by `new`."""
    x = x if old.zero == new.zero else b.add(x, (old.zero - new.zero) * old.scale)
    return x if old.scale == new.scale else b.mul(x, new.scale / old.scale)


def counted(b: GraphBuilder, numbers: Value, params: QuantParams) -> Value:
    """The integers, as floats."""
    counts = b.pointwise("round", b.div(numbers, params.scale))
    return b.add(counts, float(params.zero)) if params.zero else counts
