"""Runs nodes by their NumPy meaning."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np

from netfold import limits
from netfold.errors import InputError
from netfold.ir import dims
from netfold.ir.binding import Sizes, bind_results, enter_graph
from netfold.ir.dtypes import Array
from netfold.ir.graph import Graph, Node
from netfold.ir.op import Op, as_tuple
from netfold.ir.types import Guard, layer_named, require_within_limits

# Runs a nested graph on arrays, given the sizes that are bound around it.
Call: TypeAlias = Callable[[Graph, Sequence[Array], Mapping[str, int]], list[Array]]


@dataclass(frozen=True)
class ControlFlow(Op):
    """An op that runs other graphs. Whoever runs it decides how those run."""

    foldable = False

    @property
    def has_effects(self) -> bool:
        return any(node.op.has_effects for graph in self.graphs for node in graph.nodes)

    @property
    def graphs(self) -> tuple[Graph, ...]:
        """Those that are known before it runs."""
        return ()

    def map_graphs(self, change: Callable[[Graph], Graph]) -> Self:
        return self

    def execute(self, call: Call, node: Node, operands: Sequence[Array], sizes: Mapping[str, int]) -> Sequence[Array]:
        raise NotImplementedError


def evaluate_op(op: Op, operands: Sequence[Array]) -> tuple[Array, ...]:
    """Overflow, NaN and division by zero are ordinary results, so NumPy must not warn of them."""
    with np.errstate(all="ignore"):
        return tuple(map(np.asarray, as_tuple(op.evaluate(*operands))))


def _interpret_nested(graph: Graph, arrays: Sequence[Array], outer: Mapping[str, int]) -> list[Array]:
    return interpret(graph, arrays, enter_graph(graph, [array.shape for array in arrays], outer))


def evaluate_node(
    node: Node, operands: Sequence[Array], sizes: Sizes, guards: Iterable[Guard] = (), call: Call = _interpret_nested
) -> Sequence[Array]:
    """`sizes` gains those that the node defines, and `guards` on them are checked."""
    op = node.op
    if isinstance(op, ControlFlow):
        results = op.execute(call, node, operands, sizes)
    else:
        if op.symbols:
            types = (value.type for value in node.outputs if value.type.ranked)
            bound = (type.with_shape(dims.substitute(size, sizes) for size in type.shape) for type in types)
            require_within_limits(bound, node.origin)
        try:
            results = evaluate_op(op.with_sizes(sizes), operands)
        except MemoryError as error:
            raise limits.out_of_memory(layer_named(node.origin), error) from None
        except InputError as error:
            raise InputError(f"{error} in layer {node.origin!r}" if node.origin else str(error)) from None
    if op.defined_symbols or isinstance(op, ControlFlow):
        bind_results(node, results, sizes, guards)
    return results


def interpret(graph: Graph, arrays: Sequence[Array], sizes: Mapping[str, int]) -> list[Array]:
    """The outputs for `arrays`, which follow `graph.parameters`. They may be views of inputs or weights."""
    values, sizes = {**graph.defaults, **dict(zip(graph.parameters, arrays))}, dict(sizes)
    last_reader = {value: node for node in graph.nodes for value in node.inputs}
    for output in graph.outputs:
        last_reader.pop(output.value, None)
    for node in graph.nodes:
        operands = [values[value] for value in node.inputs]
        values.update(zip(node.outputs, evaluate_node(node, operands, sizes, graph.guards)))
        for value in node.inputs:
            if last_reader.get(value) is node:
                values.pop(value, None)
    return [values[output.value] for output in graph.outputs]
