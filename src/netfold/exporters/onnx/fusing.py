"""The spelling of quantised layers that ONNX Runtime turns into integer kernels. It changes no result.

- It fuses a layer only if a QuantizeLinear follows at once, so a clamp moves behind that, onto the integers.
- It adds a bias to the integer sums only of a Conv or a Gemm, so a batch of rows is flattened for that.
- On x86 it fuses only unsigned activations, and converts signed ones only where they have one reader.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from netfold.ir import Graph, Node, Output, Tensor, TensorType, Value, dims, dtypes
from netfold.ir.graph import schedule
from netfold.ir.interpreter import evaluate_op
from netfold.ir.op import Op, as_tuple
from netfold.ops import (
    Activation,
    Assume,
    Concat,
    Constant,
    Conv,
    Dequantize,
    GraphBuilder,
    MatMul,
    Pad,
    Quantize,
    Reshape,
    Slice,
    Transpose,
)
from netfold.ops.constants import compact_constant, scalar_constant
from netfold.passes import apply_rules, patterns
from netfold.passes.algebra import clip_limits
from netfold.passes.patterns import w, x
from netfold.rewrite import Apply, Outcome, decline, rule, variable

_INT8 = np.dtype(np.int8)
_MOVES = (Assume, Concat, Reshape, Slice, Transpose)


def is_integer_layer(value: Value) -> bool:
    """Whether it is a convolution or a product of two dequantised 8-bit tensors, the first with one scale."""
    if not isinstance(value.op, Conv | MatMul) or not all(isinstance(x.op, Dequantize) for x in value.operands):
        return False
    return value.operands[0].operands[1].rank == 0 and all(x.operands[0].dtype.itemsize == 1 for x in value.operands)


def has_integer_layers(graph: Graph) -> bool:
    return any(is_integer_layer(value) for node in graph.nodes for value in node.outputs)


def fusable(graph: Graph) -> Graph:
    if not has_integer_layers(graph):
        return graph
    return apply_rules(
        _Unsigned(apply_rules(graph, [pad_in_convolution, flatten_product])).graph, [clamp_integers, reshape_integers]
    )


_QUANTIZE = Apply(Quantize, (x, variable("scale"), variable("zero")))


@rule(patterns.Add(patterns.MatMul(x, w).capture("product"), variable("bias")))
def flatten_product(b: GraphBuilder, x: Value, w: Value, product: Value, bias: Value) -> Outcome:
    known = compact_constant(bias)
    if not is_integer_layer(product) or x.rank == 2 or w.rank > 2 or known is None or known.size != known.shape[-1]:
        return decline("it is no integer product of a batch, with a bias for each column")
    codes, scale, zero = x.operands
    rows = b.emit(Dequantize(), b.reshape(codes, (dims.product(x.shape[:-1]), x.shape[-1])), scale, zero)
    return b.reshape(b.add(b.matmul(rows, w), b.constant(known.ravel())), product.shape)


@rule(_QUANTIZE)
def reshape_integers(b: GraphBuilder, x: Value, scale: Value, zero: Value) -> Outcome:
    if scale.rank or not isinstance(x.op, Reshape) or not any(map(is_integer_layer, x.operands[0].operands)):
        return decline("it follows no reshaped integer layer")
    return b.reshape(b.emit(Quantize(), x.operands[0], scale, zero), x.shape)


@rule(_QUANTIZE)
def clamp_integers(b: GraphBuilder, x: Value, scale: Value, zero: Value) -> Outcome:
    """Quantising keeps order, so it commutes with max and min. A bound that saturation implies is dropped."""
    step, point = scalar_constant(scale), scalar_constant(zero)
    if scale.rank or step is None or point is None or not step > 0 or zero.dtype.itemsize > 1:
        return decline("it has no single stored 8-bit step")
    if not isinstance(x.op, Activation) or x.op.function not in ("relu", "clip"):
        return decline("no clamp comes before it")
    limits = np.array(clip_limits(x.op, x.dtype), x.dtype)
    if np.isnan(limits).any():
        return decline("a limit is NaN")
    low, high = evaluate_op(Quantize(), (limits, np.array(step, x.dtype), np.array(point, zero.dtype)))[0].tolist()
    result = b.emit(Quantize(), x.operands[0], scale, zero)
    result = result if low == dtypes.lowest(zero.dtype) else b.max(result, low)
    return result if high == dtypes.highest(zero.dtype) else b.min(result, high)


@rule(patterns.Conv(x, variable("weights")).bind("conv"))
def pad_in_convolution(b: GraphBuilder, x: Value, weights: Value, conv: Conv) -> Outcome:
    """A border of zero points stands for the zeros that a convolution pads with."""
    if x.op != Dequantize() or not isinstance(pad := x.operands[0].op, Pad):
        return decline("it reads no padded integers")
    padded, scale, zero = x.operands
    if pad.mode != "constant" or pad.value != scalar_constant(zero) or not pad.grows_only(conv.spatial_axes):
        return decline("the border is not one of zeros around the picture")
    padding = tuple((own[0] + more[0], own[1] + more[1]) for own, more in zip(conv.padding, pad.amounts[2:]))
    return b.emit(replace(conv, padding=padding), b.emit(Dequantize(), padded.operands[0], scale, zero), weights)


class _Unsigned:
    """Gives each int8 activation a uint8 twin, greater by 128, which every Dequantize reads in its place."""

    def __init__(self, graph: Graph) -> None:
        self._nodes: list[Node] = []
        self._twins: dict[Value, Value] = {}
        copies = {value: value for value in graph.parameters}
        for node in graph.nodes:
            self._origin = node.origin
            copies.update(zip(node.outputs, self._copy(node, [copies[value] for value in node.inputs])))
        outputs = tuple(Output(output.name, copies[output.value]) for output in graph.outputs)
        nodes = schedule(self._nodes, (output.value for output in outputs), graph.guards)
        self.graph = replace(graph, nodes=nodes, outputs=outputs)

    def _emit(self, op: Op, *operands: Value) -> Value:
        types: tuple[TensorType, ...] = as_tuple(op.infer(*(value.type for value in operands)))
        self._nodes.append(Node(op, operands, types, self._origin))
        return self._nodes[-1].output

    def _copy(self, node: Node, operands: list[Value]) -> tuple[Value, ...]:
        op, twin = node.op, None
        if isinstance(op, Quantize | Dequantize) and (raised := self._raised_zero(*operands)):
            x, scale, zero = operands
            if isinstance(op, Dequantize):
                codes = self._twins.get(x) or self._emit(Quantize(), self._emit(op, x, scale, zero), scale, raised)
                return (self._emit(op, codes, scale, raised),)
            twin = self._emit(op, x, scale, raised)
            operands = [self._emit(Dequantize(), twin, scale, raised), scale, zero]
        elif isinstance(op, _MOVES) and all(value in self._twins for value in operands):
            twin = self._emit(op, *(self._twins[value] for value in operands))
        copy = Node(op, operands, (value.type for value in node.outputs), node.origin)
        self._nodes.append(copy)
        if twin:
            self._twins[copy.output] = twin
        return copy.outputs

    def _raised_zero(self, x: Value, scale: Value, zero: Value) -> Value | None:
        point, step = scalar_constant(zero), scalar_constant(scale)
        if zero.dtype != _INT8 or zero.rank or point is None or not step or scale.dtype != dtypes.FLOAT32:
            return None
        return self._emit(Constant(Tensor(np.array(point + 128, np.uint8)))) if compact_constant(x) is None else None
