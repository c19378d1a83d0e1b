"""Targets. Each has a `build(graph, options)` that returns an `Executable`, and is imported when first used."""

from __future__ import annotations

from functools import partial

from netfold.errors import OptionError
from netfold.ir import Graph
from netfold.runtime.executable import Executable, Options
from netfold.runtime.program import Program

NAMES = ("cpu", "ref")


def require_known(target: str) -> None:
    if target not in NAMES:
        raise OptionError(f"there is no target {target!r}; choose from {', '.join(NAMES)}")


def compile_graph(graph: Graph, target: str, options: Options) -> Program:
    """`cpu` optimises the graph first, and `ref` runs it as it is."""
    require_known(target)
    return Program(graph, target, options, partial(_build, target, options))


def _build(target: str, options: Options, graph: Graph, fed: tuple[str, ...]) -> tuple[Graph, Executable]:
    if graph.defaults:
        from netfold.passes.specialise import fix_defaults

        graph = fix_defaults(graph, fed)
    if target == "ref":
        from netfold.targets import ref

        return graph, ref.build(graph, options)

    from netfold.passes import optimise
    from netfold.targets import cpu

    graph = optimise(graph)
    return graph, cpu.build(graph, options)
