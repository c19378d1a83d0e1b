"""The `gpu` target: generated Triton kernels, replayed as one captured graph. Triton is imported when first used."""

from __future__ import annotations

from netfold.ir import Graph
from netfold.runtime.cache.store import Draft
from netfold.runtime.executable import Executable, Options


def require_usable() -> None:
    """Raises, with the reason, unless there is a GPU to use or Triton's interpreter was asked for."""
    from netfold.targets.gpu import devices

    devices.current_device()


def lower(graph: Graph, options: Options) -> Graph:
    """The graph with composites expanded and regions fused. It needs neither a GPU nor Triton."""
    from netfold.targets.gpu import pipeline

    return pipeline.lower(graph)


def build(graph: Graph, options: Options, draft: Draft | None = None) -> Executable:
    """`graph` should be optimised already. The weights go to the device, and so never into `draft`."""
    from netfold.targets.gpu import devices, pipeline

    return pipeline.build(graph, options, devices.current_device())
