"""Branches, loops, and sizes that are read from data."""

from __future__ import annotations

from collections.abc import Sequence

from netfold.exporters.assumptions import necessary_guards
from netfold.exporters.onnx.assumptions import write_checked
from netfold.exporters.onnx.draft import Draft
from netfold.exporters.onnx.rules.movement import reshaped
from netfold.exporters.onnx.table import exports
from netfold.exporters.onnx.writer import Writer
from netfold.ir import Graph, TensorType, Value, dims, dtypes
from netfold.ops import If, Loop, Pointwise, ReadSizes
from netfold.ops.constants import scalar_constant
from netfold.ops.control import COUNT, FLAG

_FIRST_ALLOW_ZERO = 14


def _nested(w: Writer, graph: Graph, inputs: Sequence[str], own_inputs: dict[str, TensorType]) -> Draft:
    inner = Writer(w.model, w)
    inner.draft.inputs = own_inputs
    for output, tensor in zip(graph.outputs, write_checked(inner, graph, list(inputs), necessary_guards(graph))):
        inner.draft.set_output(w.model.names.fresh(f"{w.origin}_result"), tensor, output.value.type)
    inner.draft.prune()
    inner.draft.absorb_identities()
    return inner.draft


@exports(If)
def branch(w: Writer, op: If, result: Value, flag: Value, *operands: Value) -> list[str]:
    then, otherwise = (_nested(w, graph, [w[value] for value in operands], {}) for graph in op.graphs)
    return w.nodes("If", len(op.then.outputs), w[flag], then_branch=then, else_branch=otherwise)


@exports(Loop)
def loop(w: Writer, op: Loop, result: Value, *operands: Value) -> list[str]:
    """ONNX's body also takes the flag, and reads the fixed operands from around it."""
    tensors, passed = [w[value] for value in operands], 2 + op.carried
    types = [COUNT, FLAG, *(value.type for value in op.body.inputs[1 : 1 + op.carried])]
    own = {w.model.names.fresh(f"{w.origin}_state"): type for type in types}
    index, _, *carried = own
    body = _nested(w, op.body, [index, *carried, *tensors[passed:]], own)
    results = w.nodes("Loop", len(op.results), *tensors[:passed], body=body)
    for place in range(op.carried, len(results)):
        results[place] = _with_inner_sizes(w, results[place], op.results[place])
    return results


def _with_inner_sizes(w: Writer, stack: str, type: TensorType) -> str:
    """After no iterations at all, a runtime cannot know the symbolic sizes of what would have been stacked."""
    inner = type.shape[1:]
    if dims.static(inner) is not None or not all(w.sizes.is_bound(dims.symbols_of(size)) for size in inner):
        return stack
    w.require_opset(_FIRST_ALLOW_ZERO, f"the stacked result of layer {w.origin!r}")
    shape = w.node("Concat", w.sizes.of_axis(stack, 0), w.sizes.vector(inner), axis=0)
    return w.node("Reshape", stack, shape, allowzero=1)


@exports(ReadSizes)
def read_sizes(w: Writer, op: ReadSizes, result: Value, x: Value) -> str:
    """What follows was built for the ranges of the symbols, so a value outside them is a breach."""
    sizes, symbols = w.sizes, op.defined_symbols
    vector = reshaped(w, w.cast(w[x], x.dtype, dtypes.INT64), x.shape, (len(symbols),))
    for place, symbol in enumerate(symbols):
        sizes.bind(symbol, sizes.node("Gather", vector, sizes.one(place)) if len(symbols) > 1 else vector)
    if x.op == Pointwise("max") and symbols[0].high == dims.LARGEST_SIZE and len(symbols) == 1:
        floors = [number for number in map(scalar_constant, x.operands) if number is not None]
        if any(floor >= symbols[0].low for floor in floors):
            return w[x]
    lows, highs = (sizes.vector(ends) for ends in zip(*(symbol.bounds for symbol in symbols)))
    inside = sizes.node("Min", sizes.node("Max", vector, lows), highs)
    w.breaches.append(
        w.cast(sizes.node("Xor", sizes.node("Equal", inside, vector), w.constant(True)), dtypes.BOOL, dtypes.INT64)
    )
    return w[x]
