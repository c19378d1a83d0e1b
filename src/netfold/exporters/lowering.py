"""Lowering a graph to the one op of a format's dialect, in stages, with the reasons for what is left."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from netfold.errors import InputError
from netfold.exporters.refusal import Inexpressible
from netfold.ir import Graph, Node, Op, Value, dims
from netfold.ir.op import as_tuple
from netfold.ops import Broadcast, Composite, Constant, GraphBuilder
from netfold.ops.constants import constant_array
from netfold.rewrite import Apply, Outcome, Rule, decline, rewrite, rule


@dataclass(frozen=True)
class Stage:
    """`leaves` are the canonical ops that may be left for later stages."""

    rules: tuple[Rule, ...]
    leaves: tuple[type[Op], ...]


class Lowering:
    """Runs rules that turn canonical ops into `dialect`, and keeps what they raise as `Inexpressible`."""

    def __init__(self, dialect: type[Op], builder: Callable[[], GraphBuilder]) -> None:
        self.dialect, self.builder = dialect, builder
        self.reasons: dict[Hashable, str] = {}

    def run(self, graph: Graph, stages: Iterable[Stage]) -> Graph:
        """Stops after a stage that leaves something which no later one lowers."""
        for stage in stages:
            graph = rewrite(graph, map(self._recording, stage.rules), self.builder)
            if any(not isinstance(node.op, (self.dialect, *stage.leaves)) for node in graph.nodes):
                break
        return graph

    def problems(self, graph: Graph, late: tuple[type[Op], ...], otherwise: str) -> Iterator[tuple[Node, str]]:
        """`late` ops may be left since their stage has not run. `otherwise` is for ops that no rule knows."""
        for node in graph.nodes:
            reason = self.reasons.get(_identity(node))
            if reason or not isinstance(node.op, (self.dialect, *late)):
                yield node, reason or otherwise

    def _recording(self, rule: Rule) -> Rule:
        def replace(b: GraphBuilder, root: Value, **captures: Any) -> Outcome:
            try:
                return rule.replace(b, **captures, **({"root": root} if "root" in rule.wanted else {}))
            except Inexpressible as reason:
                if root.node and not isinstance(root.op, self.dialect):
                    self.reasons[_identity(root.node)] = str(reason)
                return decline(str(reason))

        return dataclasses.replace(rule, replace=replace, wanted=tuple({*rule.wanted, "root"}))


def _identity(node: Node) -> Hashable:
    """The same for the copies of a node that the stages make."""
    return node.op.key, tuple(value.type for value in node.inputs)


@rule(Apply(Op).bind("op"), priority=-5)
def compute_constant(b: GraphBuilder, root: Value, op: Op) -> Outcome:
    """The passes keep a constant compact, such as a quantized weight, but a kernel needs it written out."""
    if not op.foldable or op.symbols or isinstance(op, Constant | Broadcast):
        return decline("it is no computation on fixed sizes")
    arrays = [array for operand in root.operands if (array := constant_array(operand)) is not None]
    if len(arrays) < len(root.operands) or not dims.provably_at_most(root.type.size, dims.LARGEST_SIZE):
        return decline("an operand is no constant, or the result is too large")
    try:
        with np.errstate(all="ignore"):
            return tuple(map(b.constant, as_tuple(op.evaluate(*arrays))))
    except InputError as error:
        raise Inexpressible(str(error)) from None


def expansion(kinds: type[Composite] | tuple[type[Composite], ...], priority: int = 0) -> Rule:
    @rule(Apply(kinds).bind("op"), priority)
    def expand_composite(b: GraphBuilder, root: Value, op: Composite) -> Outcome:
        return op.expand(b, *root.operands)

    return expand_composite
