"""The `onednn` target: oneDNN's primitives, with the cpu target's generated kernels for the rest."""

from __future__ import annotations

from netfold.ir import Graph
from netfold.runtime.cache.store import Draft
from netfold.runtime.executable import Executable, Options
from netfold.targets import cpu


def require_usable() -> None:
    """Raises, with the reason, if this machine cannot run the target."""
    from netfold.targets.onednn.library import library

    cpu.require_usable()
    library()


def lower(graph: Graph, options: Options) -> Graph:
    """The graph with regions fused, and composites expanded unless oneDNN has them."""
    from netfold.targets.onednn import pipeline

    return pipeline.lower(graph, options)


def build(graph: Graph, options: Options, draft: Draft | None = None) -> Executable:
    """`graph` should be optimised already. Primitives cannot be stored, so `draft` stays empty."""
    from netfold.targets.onednn import pipeline

    return pipeline.build(graph, options)
