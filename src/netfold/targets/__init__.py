"""Targets, each imported when first used.

A native one has a module `pipeline`, with `require_usable`, `lower` and `build`. If its programs can be cached, it also
has `stored`, with `program_key`, `save` and `restore`, which needs none of the compiler.
"""

from __future__ import annotations

import importlib
import importlib.util
from collections.abc import Callable
from functools import partial
from types import ModuleType

from netfold.errors import OptionError
from netfold.ir import Graph
from netfold.runtime.cache.store import Cache, PendingEntry
from netfold.runtime.executable import Executable, Options
from netfold.runtime.program import Interface, Program, Variant
from netfold.system import progress

NAMES = ("cpu", "gpu", "onednn", "ref")


def require_known(target: str) -> None:
    if target not in NAMES:
        raise OptionError(f"there is no target {target!r}; choose from {', '.join(NAMES)}")


def _part(target: str, name: str) -> ModuleType:
    return importlib.import_module(f"{__name__}.{target}.{name}")


def can_cache(target: str) -> bool:
    return target != "ref" and importlib.util.find_spec(f"{__name__}.{target}.stored") is not None


def lower(graph: Graph, target: str, options: Options) -> Graph:
    """An optimised graph as the target makes its steps from it. `ref` has none, and shows `cpu`'s."""
    lowered: Graph = _part("cpu" if target == "ref" else target, "pipeline").lower(graph, options)
    return lowered


def compile_graph(graph: Graph, target: str, options: Options) -> Program:
    """`ref` runs the graph as it is, and the others optimise it first."""
    require_known(target)
    builder = partial(build, target, options)
    return Program(Interface.of(graph), Variant.of(graph, builder), lambda: graph, target, options, builder)


def reference(graph: Graph) -> Program:
    return compile_graph(graph, "ref", Options())


def compile_cached(
    cache: Cache,
    identity: object,
    target: str,
    options: Options,
    load_now: Callable[[], Graph],
    load_later: Callable[[], Graph],
    is_untouched: Callable[[], bool],
) -> Program:
    """For a target that `can_cache`. A program that is found in the cache loads its graph later, if ever."""
    stored, builder = _part(target, "stored"), partial(build, target, options)
    key = stored.program_key(identity, options)
    if found := cache.read("program", key):
        interface, usual = stored.restore(found, options)
        return Program(interface, usual, load_later, target, options, builder)
    graph = load_now()
    with PendingEntry(cache, "program", key) as entry:
        interface, usual = Interface.of(graph), Variant.of(graph, partial(builder, entry=entry))
        if is_untouched():
            stored.save(entry, interface, usual)
    return Program(interface, usual, lambda: graph, target, options, builder)


def build(
    target: str, options: Options, graph: Graph, fed: tuple[str, ...], entry: PendingEntry | None = None
) -> tuple[Graph, Executable]:
    """The executable, and the graph whose inputs it takes. Its weights go into `entry` if they can."""
    if graph.defaults:
        from netfold.passes.specialise import fix_defaults

        graph = fix_defaults(graph, fed)
    if target == "ref":
        from netfold.targets import ref

        return graph, ref.build(graph, options)

    from netfold.passes import optimise

    module = _part(target, "pipeline")
    module.require_usable()
    with progress.shown_if_slow():
        progress.report("Optimising")
        graph = optimise(graph)
        return graph, module.build(graph, options, entry) if entry else module.build(graph, options)
