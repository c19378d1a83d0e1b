"""Targets. Each has a `build(graph, options)` that returns an `Executable`, and is imported when first used."""

from __future__ import annotations

from functools import partial

from netfold.errors import OptionError
from netfold.ir import Graph
from netfold.runtime import progress
from netfold.runtime.cache.store import Draft
from netfold.runtime.executable import Executable, Options
from netfold.runtime.program import Interface, Program, Variant

NAMES = ("cpu", "ref")


def require_known(target: str) -> None:
    if target not in NAMES:
        raise OptionError(f"there is no target {target!r}; choose from {', '.join(NAMES)}")


def compile_graph(graph: Graph, target: str, options: Options) -> Program:
    """`cpu` optimises the graph first, and `ref` runs it as it is."""
    require_known(target)
    builder = partial(build, target, options)
    return Program(Interface.of(graph), Variant.of(graph, builder), lambda: graph, target, options, builder)


def build(
    target: str, options: Options, graph: Graph, fed: tuple[str, ...], draft: Draft | None = None
) -> tuple[Graph, Executable]:
    """The executable, and the graph whose inputs it takes. Its weights go into `draft` if they can."""
    if graph.defaults:
        from netfold.passes.specialise import fix_defaults

        graph = fix_defaults(graph, fed)
    if target == "ref":
        from netfold.targets import ref

        return graph, ref.build(graph, options)

    from netfold.passes import optimise
    from netfold.targets import cpu

    with progress.shown_if_slow():
        progress.report("Optimising")
        graph = optimise(graph)
        return graph, cpu.build(graph, options, draft)
