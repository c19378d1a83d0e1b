"""Making a file fail, rather than answer differently, at sizes that break what its graph assumed."""

from __future__ import annotations

from functools import reduce

from netfold.exporters.assumptions import CHECK_LAYER, InputChecks, assumed_guards
from netfold.exporters.onnx.writer import Writer
from netfold.ir import Graph, Guard, dtypes


def write_checked(
    w: Writer, graph: Graph, inputs: list[str], necessary: set[Guard], checks: InputChecks | None = None
) -> list[str]:
    """Writes the graph. Each output is multiplied by a 1 that is gathered from outside its table on a breach.

    The check must carry a value into the outputs, or a runtime's optimiser would drop it.
    """
    tensors, sizes, checks = w.write_graph(graph, inputs), w.sizes, checks or InputChecks()
    for symbol, (name, axis) in checks.measured.items():
        sizes.bind(symbol, sizes.of_axis(name, axis))
    assumed = [guard for guard in (*checks.guards, *assumed_guards(graph, necessary)) if sizes.is_bound(guard.symbols)]
    w.model.checked += assumed
    breaches = list(w.breaches)
    for relation in ("==", "<="):
        if guards := [guard for guard in assumed if guard.relation == relation]:
            gaps = sizes.node("Sub", *map(sizes.vector, zip(*((guard.left, guard.right) for guard in guards))))
            breach = sizes.node("Abs", gaps) if relation == "==" else sizes.node("Max", gaps, sizes.one(0))
            breaches.append(breach)
    if not breaches:
        return tensors
    w.origin = CHECK_LAYER
    index = reduce(
        lambda left, right: w.node("Add", left, right), (w.node("ReduceSum", each, keepdims=0) for each in breaches)
    )
    ones = {
        dtype: w.node("Gather", w.constant([1], dtype), index)
        for dtype in dict.fromkeys(y.dtype for y in graph.outputs)
    }
    return [
        tensor
        if tensor == output.name
        else w.compute("And" if output.dtype == dtypes.BOOL else "Mul", output.dtype, (tensor, ones[output.dtype]))
        for output, tensor in zip(graph.outputs, tensors)
    ]
