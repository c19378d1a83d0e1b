"""What happens to a graph before any exporter writes it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

import numpy as np

from netfold.ir import Array, Graph, Node, Tensor, Value, dtypes
from netfold.ir.interpreter import ControlFlow
from netfold.ops import Cast, Constant, GraphBuilder
from netfold.passes import apply_rules, optimise
from netfold.rewrite import Apply, Outcome, decline, rule

_LARGEST_KEPT_WHOLE = 16384  # bytes


def prepare(graph: Graph, fp16: bool) -> Graph:
    graph = optimise(graph)
    return apply_rules(graph, [store_as_float16]) if fp16 else graph


@rule(Apply(Constant).bind("constant"))
def store_as_float16(b: GraphBuilder, constant: Constant, root: Value) -> Outcome:
    """The weight is widened as it is read, so the arithmetic stays float32."""
    array = constant.tensor.array
    if array.dtype != dtypes.FLOAT32 or array.nbytes <= _LARGEST_KEPT_WHOLE:
        return decline("it is no large float32 weight")
    narrow = as_float16(array)
    if narrow is None:
        return decline("it exceeds the range of float16")
    return b.emit(Cast(root.dtype), b.emit(Constant(Tensor(narrow))))


def as_float16(array: Array) -> Array | None:
    """None where an element would overflow."""
    with np.errstate(over="ignore"):
        narrow = array.astype(np.float16)
    return None if (np.isinf(narrow) != np.isinf(array)).any() else narrow


def all_nodes(graph: Graph) -> Iterator[Node]:
    """Those of the graph, and of its branches and loop bodies."""
    pending = [graph]
    while pending:
        for node in pending.pop().nodes:
            yield node
            if isinstance(node.op, ControlFlow):
                pending.extend(node.op.graphs)


def count_ops(graph: Graph) -> dict[str, int]:
    labels = (node.op.label for node in all_nodes(graph) if not isinstance(node.op, Constant))
    return dict(Counter(labels).most_common())
