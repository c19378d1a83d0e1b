"""Builds a graph node by node, inferring types forwards. It knows no particular op."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from netfold import limits
from netfold.errors import GraphError
from netfold.ir import dims
from netfold.ir.dims import Dim, Expr
from netfold.ir.dtypes import Array
from netfold.ir.graph import Graph, Node, Output, Value, schedule
from netfold.ir.op import Op, as_tuple
from netfold.ir.types import Guard, TensorType, layer_named, require_within_limits


class Builder:
    """Set `origin` to the source layer before emitting its nodes. An op emitted twice on the same values is shared."""

    def __init__(self, symbol_names: set[str] | None = None) -> None:
        self.symbol_names = set() if symbol_names is None else symbol_names
        self.origin = ""
        self.depth = 0
        self.inputs: list[Value] = []
        self.defaults: dict[Value, Array] = {}
        self.nodes: list[Node] = []
        self.guards: dict[Guard, None] = {}
        self._emitted: dict[Hashable, Node] = {}

    def nested(self) -> Self:
        """A builder for a graph inside this one, which may use this one's sizes but not its values."""
        limits.NESTING.require(self.depth + 1, layer_named(self.origin))
        inner = type(self)(self.symbol_names)
        inner.origin, inner.depth = self.origin, self.depth + 1
        return inner

    def fresh_symbol(self, hint: str, low: int = 0, high: int = dims.LARGEST_SIZE) -> Expr:
        """For a size that depends on data, which some op must define."""
        names = (f"{hint}_{number}" for number in itertools.count(len(self.symbol_names)))
        name = next(name for name in names if name not in self.symbol_names)
        self.symbol_names.add(name)
        return dims.symbol(name, low, high)

    def input(self, name: str, dtype: DTypeLike, shape: Iterable[Dim] | None) -> Value:
        type = TensorType.unranked(np.dtype(dtype)) if shape is None else TensorType(np.dtype(dtype), tuple(shape))
        limits.require_tensor(type.shape or (), type.dtype.itemsize, f"the input {name!r}")
        self.symbol_names.update(symbol.name for size in type.shape or () for symbol in dims.symbols_of(size))
        value = Value(type, name=name)
        self.inputs.append(value)
        return value

    def optional_input(self, name: str, default: Array) -> Value:
        value = Value(TensorType(default.dtype, default.shape), name=name)
        self.defaults[value] = default
        return value

    def guard(self, guard: Guard) -> None:
        """Records a condition to check when sizes are bound, unless it can be decided now."""
        verdict = guard.decide()
        if verdict is False:
            raise GraphError(f"{guard.reason}, but {guard} cannot hold")
        if verdict is None:
            self.guards.setdefault(guard if guard.origin else dataclasses.replace(guard, origin=self.origin))

    def emit(self, op: Op, *operands: Value) -> Value:
        (result,) = self.emit_all(op, *operands)
        return result

    def emit_all(self, op: Op, *operands: Value) -> tuple[Value, ...]:
        key = (op.key, operands)
        if key in self._emitted:
            return self._emitted[key].outputs
        types = [operand.type for operand in operands]
        try:
            results = as_tuple(op.infer(*types))
            for guard in op.guards(*types):
                self.guard(guard)
        except GraphError as error:
            raise GraphError(f"{op.label}({', '.join(map(str, types))}): {error}") from None
        require_within_limits(results, self.origin)
        if len(self.nodes) >= limits.NODES.most:
            limits.NODES.require(len(self.nodes) + 1, f"the graph up to {layer_named(self.origin)}")
        folded = self.fold(op, operands, results)
        if folded is not None:
            return folded
        node = self._emitted[key] = Node(op, operands, results, self.origin)
        self.nodes.append(node)
        return node.outputs

    def append(self, op: Op, operands: Iterable[Value], types: Iterable[TensorType]) -> tuple[Value, ...]:
        """A node whose results have `types`. Nothing is checked, folded or shared."""
        self.nodes.append(Node(op, operands, types, self.origin))
        return self.nodes[-1].outputs

    def copy(self, node: Node, operands: Iterable[Value], op: Op | None = None) -> tuple[Value, ...]:
        """The node on other operands of the same types, perhaps with another op. Nothing is checked or shared."""
        self.nodes.append(Node(op or node.op, operands, (value.type for value in node.outputs), node.origin))
        return self.nodes[-1].outputs

    def fold(self, op: Op, operands: tuple[Value, ...], results: tuple[TensorType, ...]) -> tuple[Value, ...] | None:
        """A subclass's chance to give the results without a node for `op`."""
        return None

    def finish(
        self, outputs: Mapping[str, Value] | Sequence[Value], metadata: Mapping[str, str] | None = None
    ) -> Graph:
        """The graph of everything that `outputs` need. Without names, they are numbered."""
        if not isinstance(outputs, Mapping):
            outputs = {str(place): value for place, value in enumerate(outputs)}
        return Graph(
            inputs=tuple(self.inputs),
            outputs=tuple(Output(name, value) for name, value in outputs.items()),
            nodes=schedule(self.nodes, outputs.values(), self.guards),
            guards=tuple(self.guards),
            defaults=dict(self.defaults),
            metadata=dict(metadata or {}),
        )
