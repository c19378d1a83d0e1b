"""Targets, each imported when first used. A native one has `require_usable`, `lower` and `build`, as `cpu` does."""

from __future__ import annotations

import importlib
from functools import partial

from netfold.errors import OptionError
from netfold.ir import Graph
from netfold.runtime import progress
from netfold.runtime.cache.store import Draft
from netfold.runtime.executable import Executable, Options
from netfold.runtime.program import Interface, Program, Variant

NAMES = ("cpu", "gpu", "onednn", "ref")


def require_known(target: str) -> None:
    if target not in NAMES:
        raise OptionError(f"there is no target {target!r}; choose from {', '.join(NAMES)}")


def lower(graph: Graph, target: str, options: Options) -> Graph:
    """An optimised graph as the target makes its steps from it. `ref` has none, and shows `cpu`'s."""
    lowered: Graph = importlib.import_module(f"{__name__}.{'cpu' if target == 'ref' else target}").lower(graph, options)
    return lowered


def compile_graph(graph: Graph, target: str, options: Options) -> Program:
    """`ref` runs the graph as it is, and the others optimise it first."""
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

    module = importlib.import_module(f"{__name__}.{target}")
    module.require_usable()
    with progress.shown_if_slow():
        progress.report("Optimising")
        graph = optimise(graph)
        return graph, module.build(graph, options, draft)
