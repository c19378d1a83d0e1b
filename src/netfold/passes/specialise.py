"""Fixing what a graph leaves open."""

from __future__ import annotations

from collections.abc import Collection

from netfold.ir import Builder, Graph, Tensor, Value
from netfold.ir.rebuilding import rebuild
from netfold.ops import Constant


def fix_defaults(graph: Graph, fed: Collection[str] = ()) -> Graph:
    """Makes constants of the inputs that have defaults. Those named in `fed` become ordinary inputs, after the rest."""

    def start(b: Builder, value: Value) -> Value | None:
        if value not in graph.defaults:
            return None
        if value.name in fed:
            return b.input(value.name, value.dtype, value.shape)
        return b.emit(Constant(Tensor(graph.defaults[value])))

    return rebuild(graph, start=start) if graph.defaults else graph
