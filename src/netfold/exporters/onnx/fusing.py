"""The spelling of quantized layers that ONNX Runtime turns into integer kernels. It changes no result.

- It fuses a layer only if a QuantizeLinear follows at once, so a clamp moves behind that, onto the integers.
- It adds a bias to the integer sums only of a Conv or a Gemm, so a batch of rows is flattened for that.
- On x86 it fuses only unsigned activations, and converts signed ones only where they have one reader.
"""

from __future__ import annotations

from netfold.ir import Builder, Graph, Node, Value, dims, dtypes
from netfold.ir.rebuilding import rebuild
from netfold.ops import (
    Conv,
    Dequantize,
    GraphBuilder,
    MatMul,
    Movement,
    Pad,
    Quantize,
    Reshape,
)
from netfold.ops.constants import compact_constant
from netfold.ops.quant_params import QuantParams
from netfold.passes import apply_rules, patterns
from netfold.passes.patterns import w, x
from netfold.passes.quantized import fold_quantized_pad, unclamped
from netfold.rewrite import Apply, Outcome, decline, rule, variable


def is_integer_layer(value: Value) -> bool:
    """Whether it is a convolution or a product of two dequantized 8-bit tensors, the first with one scale."""
    if not isinstance(value.op, Conv | MatMul) or not all(isinstance(x.op, Dequantize) for x in value.operands):
        return False
    return value.operands[0].operands[1].rank == 0 and all(x.operands[0].dtype.itemsize == 1 for x in value.operands)


def has_integer_layers(graph: Graph) -> bool:
    return any(is_integer_layer(value) for node in graph.nodes for value in node.outputs)


def fusable(graph: Graph) -> Graph:
    if not has_integer_layers(graph):
        return graph
    graph = _unsigned(apply_rules(graph, [fold_quantized_pad, flatten_product]))
    return apply_rules(graph, [clamp_integers, reshape_integers])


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
def clamp_integers(b: GraphBuilder, root: Value, x: Value, zero: Value) -> Outcome:
    """A bound that saturation implies is dropped."""
    if (params := QuantParams.per_tensor(root)) is None:
        return decline("it has no single stored 8-bit step")
    source, low, high = unclamped(x, params)
    if source is x:
        return decline("no clamp comes before it")
    result = params.emit(b, Quantize, source)
    result = result if low == dtypes.lowest(zero.dtype) else b.max(result, low)
    return result if high == dtypes.highest(zero.dtype) else b.min(result, high)


def _unsigned(graph: Graph) -> Graph:
    """Gives each int8 activation a uint8 twin, greater by 128, which every Dequantize reads in its place."""
    twins: dict[Value, Value] = {}

    def change(b: Builder, node: Node, operands: list[Value]) -> Value | None:
        op, params = node.op, QuantParams.per_tensor(node.output)
        if params and params.dtype == dtypes.INT8 and compact_constant(operands[0]) is None:
            raised, x = params.in_bytes(dtypes.UINT8), operands[0]
            if isinstance(op, Dequantize):
                twin = twins.get(node.inputs[0]) or raised.emit(b, Quantize, params.emit(b, Dequantize, x))
                return raised.emit(b, Dequantize, twin)
            twins[node.output] = raised.emit(b, Quantize, x)
            return params.emit(b, Quantize, raised.emit(b, Dequantize, twins[node.output]))
        if isinstance(op, Movement) and not isinstance(op, Pad) and all(value in twins for value in node.inputs):
            twins[node.output] = b.emit(op, *(twins[value] for value in node.inputs))
        return None

    return rebuild(graph, change)
