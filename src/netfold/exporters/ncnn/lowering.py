"""Runs the rules, stage by stage, and keeps their reasons for what they could not lower."""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable, Iterator
from typing import Any

from netfold.exporters.ncnn.builder import LayerBuilder
from netfold.exporters.ncnn.layer import Inexpressible, Layer
from netfold.exporters.ncnn.rules import STAGES
from netfold.ir import Dim, Graph, Node, Value
from netfold.ops import Broadcast, Constant, Reshape
from netfold.rewrite import Outcome, Rule, decline, rewrite


class Lowering:
    def __init__(self, batch: Dim) -> None:
        self.batch = batch
        self.reasons: dict[Hashable, str] = {}

    def run(self, graph: Graph) -> Graph:
        """Stops after a stage that leaves something which no later one lowers."""
        for stage in STAGES:
            graph = rewrite(graph, map(self._recording, stage.rules), lambda: LayerBuilder(self.batch))
            if any(not isinstance(node.op, (Layer, *stage.leaves)) for node in graph.nodes):
                break
        return graph

    def problems(self, graph: Graph) -> Iterator[tuple[Node, str]]:
        for node in graph.nodes:
            reason = self.reasons.get(_identity(node))
            if reason or not isinstance(node.op, Layer | Reshape | Broadcast | Constant):
                yield node, reason or "ncnn has no such layer"

    def _recording(self, rule: Rule) -> Rule:
        def replace(b: LayerBuilder, root: Value, **captures: Any) -> Outcome:
            try:
                return rule.replace(b, **captures, **({"root": root} if "root" in rule.wanted else {}))
            except Inexpressible as reason:
                if root.node and not isinstance(root.op, Layer):
                    self.reasons[_identity(root.node)] = str(reason)
                return decline(str(reason))

        return dataclasses.replace(rule, replace=replace, wanted=tuple({*rule.wanted, "root"}))


def _identity(node: Node) -> Hashable:
    """The same for the copies of a node that the stages make."""
    return node.op.key, tuple(value.type for value in node.inputs)
