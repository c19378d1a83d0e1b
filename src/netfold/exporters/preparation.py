"""What happens to a graph before any exporter writes it."""

from __future__ import annotations

from collections import Counter

from netfold.ir import Graph, Value
from netfold.ir.rebuilding import map_nested
from netfold.ir.verifier import all_nodes
from netfold.ops import Constant, GraphBuilder, StrictIndices
from netfold.passes import apply_rules, optimise
from netfold.passes.halves import store_as_float16
from netfold.rewrite import Apply, Outcome, rule


def prepare(graph: Graph, fp16: bool) -> Graph:
    graph = optimise(graph)
    return apply_rules(graph, [store_as_float16]) if fp16 else graph


@rule(Apply(StrictIndices))
def drop_index_check(b: GraphBuilder, root: Value) -> Outcome:
    return root.operands[0]


def without_index_checks(graph: Graph) -> Graph:
    """What a bad index does in an exported file is the business of that file's runtime."""
    if not any(isinstance(node.op, StrictIndices) for node in all_nodes(graph)):
        return graph
    return map_nested(apply_rules(graph, [drop_index_check]), without_index_checks)


def count_ops(graph: Graph) -> dict[str, int]:
    labels = (node.op.label for node in all_nodes(graph) if not isinstance(node.op, Constant))
    return dict(Counter(labels).most_common())
