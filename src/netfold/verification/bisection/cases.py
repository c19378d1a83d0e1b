"""A graph with its feeds, and the smaller ones that can be cut out of it."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from netfold.ir import Array, Graph, Node, Value, dims
from netfold.ir.interpreter import evaluate_node
from netfold.ir.rebuilding import extract
from netfold.runtime.feeds import bind_sizes


@dataclass(frozen=True)
class Case:
    """The graph has no defaults, and `feeds` holds an array of the right type for each input."""

    graph: Graph
    feeds: Mapping[str, Array]

    @cached_property
    def sizes(self) -> dict[str, int]:
        return bind_sizes(self.graph.inputs, [self.feeds[value.name].shape for value in self.graph.inputs])

    @cached_property
    def values(self) -> dict[Value, Array]:
        """Every value, by its NumPy meaning."""
        values, sizes = {value: self.feeds[value.name] for value in self.graph.inputs}, dict(self.sizes)
        for node in self.graph.nodes:
            results = evaluate_node(node, [values[value] for value in node.inputs], sizes, self.graph.guards)
            values.update(zip(node.outputs, results))
        return values

    @cached_property
    def expected(self) -> dict[str, Array]:
        return {output.name: self.values[output.value] for output in self.graph.outputs}

    @cached_property
    def steps(self) -> list[Node]:
        """The nodes that depend on an input. The rest are weights, and what is made of weights alone."""
        varying = self.graph.dependents(self.graph.inputs)
        return [node for node in self.graph.nodes if node.output in varying]

    def with_fixed_sizes(self) -> Case:
        return replace(self, graph=self.graph.map_sizes(lambda size: dims.substitute(size, self.sizes)))

    def until(self, count: int) -> Case:
        """The first `count` steps, with each of their results that the rest needs as an output."""
        needed = {value for node in self.steps[count:] for value in node.inputs}
        needed.update(output.value for output in self.graph.outputs)
        return self.cut([value for node in self.steps[:count] for value in node.outputs if value in needed])

    def without(self, nodes: Collection[Node]) -> Case:
        """What these steps gave is fed instead, unless it is an output or only a run can tell its shape."""
        results = [output.value for output in self.graph.outputs]
        fed = [value for node in nodes for value in node.outputs if value not in results and self._is_bound(value)]
        return self.cut(results, fed)

    def _is_bound(self, value: Value) -> bool:
        return value.type.ranked and all(isinstance(dims.substitute(size, self.sizes), int) for size in value.shape)

    def cut(self, results: Sequence[Value], fed: Sequence[Value] = ()) -> Case:
        """What lies between `fed` and `results`. An input with a dynamic size stays, since it gives that its value."""
        whole, sources = extract(self.graph.nodes, results, (*self.graph.inputs, *fed))
        read = {*(value for node in whole.nodes for value in node.inputs), *(output.value for output in whole.outputs)}
        free = [value for value in self.graph.inputs if value.type.ranked and dims.static(value.shape) is None]
        inputs = {copy: value for copy, value in zip(whole.inputs, sources) if copy in read or value in free}
        for place, copy in enumerate(inputs):
            copy.name = f"input{place}"
        known = {*self.sizes, *(symbol.name for node in whole.nodes for symbol in node.op.defined_symbols)}
        guards = tuple(
            guard for guard in self.graph.guards if guard.symbols and {each.name for each in guard.symbols} <= known
        )
        feeds = {copy.name: np.array(self.values[value], order="C") for copy, value in inputs.items()}
        return Case(replace(whole, inputs=tuple(inputs), guards=guards), feeds)
