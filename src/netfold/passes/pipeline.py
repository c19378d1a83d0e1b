"""The order in which the rules run."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from netfold.errors import OptionError
from netfold.ir import Graph
from netfold.ops import GraphBuilder
from netfold.passes import constants
from netfold.rewrite import Rule, Trace, rewrite


@dataclass(frozen=True)
class Stage:
    """Rules that run together until none fires. Every stage also removes repeated and dead nodes."""

    name: str
    rules: tuple[Rule, ...]


STAGES = (Stage("simplify", constants.RULES),)


def apply_rules(graph: Graph, rules: Iterable[Rule], trace: Trace | None = None) -> Graph:
    return rewrite(graph, rules, GraphBuilder, trace)


def optimise(graph: Graph, trace: Trace | None = None, stop_after_stage: str | None = None) -> Graph:
    """A simpler graph with the same inputs and outputs, whose results differ only by rounding."""
    names = [stage.name for stage in STAGES]
    if stop_after_stage is not None and stop_after_stage not in names:
        raise OptionError(f"there is no stage {stop_after_stage!r}; the stages are {', '.join(names)}")
    for stage in STAGES:
        graph = apply_rules(graph, stage.rules, trace)
        if stage.name == stop_after_stage:
            break
    return graph
