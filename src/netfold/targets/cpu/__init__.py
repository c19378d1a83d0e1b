"""The `cpu` target: generated, vectorised kernels that one native call runs on a pool of threads.

The compiler is imported when it is first used, since a program from the cache needs none of it.
"""

from __future__ import annotations

from netfold.ir import Graph
from netfold.runtime.cache.store import Draft
from netfold.runtime.executable import Executable, Options


def require_usable() -> None:
    """Raises, with the reason, if this machine cannot run the target."""
    from netfold.codegen.machine import current_machine

    current_machine()


def lower(graph: Graph, options: Options) -> Graph:
    """The graph with composites expanded and regions fused."""
    from netfold.targets.cpu import pipeline

    return pipeline.lower(graph, options)


def build(graph: Graph, options: Options, draft: Draft | None = None) -> Executable:
    """`graph` should be optimised already. If it has no host steps, its weights are packed into `draft`."""
    from netfold.targets.cpu import pipeline

    return pipeline.build(graph, options, draft)
