"""Binding sizes while a graph runs: those of a nested graph's inputs, and those that depend on data."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from netfold.errors import GuardError
from netfold.ir import dims
from netfold.ir.dtypes import Array
from netfold.ir.graph import Graph, Node, Value
from netfold.ir.types import Guard, format_shape, layer_named

Sizes = dict[str, int]


def check_guards(guards: Iterable[Guard], sizes: Mapping[str, int]) -> None:
    """Passes over those that still have unbound symbols."""
    for guard in guards:
        if all(symbol.name in sizes for symbol in guard.symbols) and not guard.holds(sizes):
            raise GuardError(f"{layer_named(guard.origin)} cannot take these inputs: {guard.failure(sizes)}")


def _bind_shapes(values: Sequence[Value], shapes: Sequence[tuple[int, ...]], sizes: Sizes, where: str) -> None:
    """Native code trusts types, so every size that is already bound is checked."""
    typed = [(value, shape) for value, shape in zip(values, shapes, strict=True) if value.type.ranked]
    for value, shape in typed:
        for expected, size in zip(value.shape, shape):
            symbol = dims.as_symbol(expected)
            if symbol and symbol.low <= size <= symbol.high:
                sizes.setdefault(symbol.name, size)
    for value, shape in typed:
        if tuple(dims.substitute(size, sizes) for size in value.shape) != shape:
            raise GuardError(f"{where} must be {value.type}, but these inputs give it the shape {format_shape(shape)}")


def enter_graph(graph: Graph, shapes: Sequence[tuple[int, ...]], outer: Mapping[str, int]) -> Sizes:
    """The sizes inside a nested graph, given the shapes of its inputs."""
    sizes = dict(outer)
    _bind_shapes(graph.inputs, shapes, sizes, "the input of a branch or a loop")
    check_guards(graph.guards, sizes)
    return sizes


def bind_results(node: Node, results: Sequence[Array], sizes: Sizes, guards: Iterable[Guard]) -> None:
    """Adds the sizes that `node` defines to `sizes`, and checks the guards that have waited for them."""
    defined = node.op.defined_symbols
    measured = node.op.measure(results)
    for symbol in defined:
        if not symbol.low <= measured.get(symbol.name, symbol.low) <= symbol.high:
            found = f"a size from {symbol.low} to {symbol.high}, but these inputs give {measured[symbol.name]}"
            raise GuardError(f"layer {node.origin!r} needs {found}")
    sizes.update(measured)
    _bind_shapes(node.outputs, [result.shape for result in results], sizes, f"the result of layer {node.origin!r}")
    if defined:
        check_guards((guard for guard in guards if not guard.symbols.isdisjoint(defined)), sizes)
