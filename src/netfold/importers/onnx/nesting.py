"""Building the graphs of branches and loops, which take what they need from outside as inputs."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from netfold.importers.capturing import OuterValues, finish
from netfold.importers.onnx.items import Item, map_tensors, tensors_in
from netfold.importers.onnx.layer import UnknownStructureError
from netfold.ir import Dim, Graph, Shape, TensorType, Value, dims, dtypes, require
from netfold.ops import GraphBuilder, Loop
from netfold.ops.constants import scalar_constant, size_array

_LARGEST_CAUSE = 64  # elements

# One turn: from a builder, the index, the carried values and the outer items, to the flag, carried and stacked values.
Turn: TypeAlias = Callable[[GraphBuilder, Value, list[Value], dict[str, Item]], Sequence[Item]]


class IrregularLoopError(UnknownStructureError):
    """The structure of a loop's body changes from turn to turn."""


class Captures(OuterValues):
    """The tensors in some named items."""

    def __init__(self, items: Mapping[str, Item]) -> None:
        super().__init__(value for item in items.values() for value in tensors_in(item))
        self._items = items

    def enter(self, inner: GraphBuilder) -> dict[str, Item]:
        """Adds an input to `inner` for each operand, and gives the items as they are in there."""
        inside = self.pass_into(inner)
        return {name: map_tensors(item, inside) for name, item in self._items.items()}


@dataclass(frozen=True)
class Repetition:
    """A loop to be emitted. With `rigid`, a carried shape that changes makes it irregular."""

    turn: Turn
    outer: Mapping[str, Item]
    rigid: bool = False

    def emit(self, b: GraphBuilder, count: Value, flag: Value, carried: Sequence[Value]) -> tuple[Value, ...]:
        """The carried values after the last turn, and then the stacked ones."""
        captures, outer_symbols = Captures(self.outer), set(b.symbol_names)
        body = self._stable_body(b, captures, carried)
        defines: list[Dim] = []

        def outside(size: Dim | None) -> Dim:
            if size is not None and all(symbol.name in outer_symbols for symbol in dims.symbols_of(size)):
                return size
            defines.append(b.fresh_symbol("looped"))
            return defines[-1]

        counted = size_array(count) if scalar_constant(flag) and scalar_constant(body.outputs[0].value) else None
        stacked = [output.value for output in body.outputs[1 + len(carried) :]]
        turns = outside(None if counted is None else dims.maximum(counted.item(), 0)) if stacked else 0
        results = [value.type.with_shape(map(outside, value.shape)) for value in body.inputs[1 : 1 + len(carried)]]
        results += [TensorType(value.dtype, (turns, *map(outside, value.shape))) for value in stacked]
        loop = Loop(body, len(carried), tuple(results), tuple(defines))
        return b.emit_all(loop, count, flag, *carried, *captures.operands)

    def _stable_body(self, b: GraphBuilder, captures: Captures, carried: Sequence[Value]) -> Graph:
        """Starts from the first shapes, and gives a symbol to each size that a turn changes, until none does."""
        shapes, first = [value.shape for value in carried], dict[str, Dim]()
        while True:
            body = self._body(b, captures, [value.type.with_shape(shape) for value, shape in zip(carried, shapes)])
            known = len(first)
            for place, (start, output) in enumerate(zip(carried, body.outputs[1:])):
                require(output.dtype == start.dtype, f"it carries {start.type}, but a turn gives {output.value.type}")
                if output.value.rank != start.rank or (self.rigid and output.shape != start.shape):
                    raise IrregularLoopError("the shape of a carried value changes from turn to turn")
                shapes[place] = _widened(b, shapes[place], output.shape, first)
            if len(first) == known:
                break
        for guard in body.guards:
            left, right = dims.substitute(guard.left, first), dims.substitute(guard.right, first)
            from_one = any(first.get(symbol.name) == 1 for symbol in guard.symbols)
            if guard.relation == "==" and from_one and left != right:
                raise IrregularLoopError("the first turn broadcasts a carried value")
        return body

    def _body(self, b: GraphBuilder, captures: Captures, types: Sequence[TensorType]) -> Graph:
        inner = b.nested()
        index = inner.input("index", dtypes.INT64, ())
        carried = [inner.input(f"carried{place}", type.dtype, type.shape) for place, type in enumerate(types)]
        items = captures.enter(inner)
        try:
            given = self.turn(inner, index, carried, items)
        except UnknownStructureError as error:
            raise self._blamed(error, dict(zip(inner.inputs[1 + len(carried) :], captures.operands))) from None
        results = [item for item in given if isinstance(item, Value)]
        if len(results) < len(given):
            raise IrregularLoopError("a turn gives something other than a tensor")
        return finish(inner, [inner.reshape(results[0], ()), *results[1:]])

    def _blamed(self, error: UnknownStructureError, outside: Mapping[Value, Value]) -> UnknownStructureError:
        """The error in terms of values around the loop, if it is those alone that the structure depends on."""
        pending, seen = list(error.values), set(error.values)
        while pending:
            fresh = set(pending.pop().operands) - seen
            seen |= fresh
            pending.extend(fresh)
        causes = [outside.get(value) for value in seen if value.node is None]
        small = all(cause and dims.provably_at_most(cause.type.size, _LARGEST_CAUSE) for cause in causes)
        open_sizes = not self.rigid and any(dims.static(value.shape) is None for value in outside.values())
        if small and (causes or open_sizes) and not isinstance(error, IrregularLoopError):
            return UnknownStructureError(str(error), *causes)
        return IrregularLoopError(str(error))


def _widened(b: GraphBuilder, before: Shape, after: Shape, first: dict[str, Dim]) -> Shape:
    """`first` gains the size that each new symbol has in the first turn."""
    shape = list(before)
    for axis, (size, given) in enumerate(zip(before, after)):
        if size != given and str(size) not in first:
            shape[axis] = b.fresh_symbol("carried")
            first[str(shape[axis])] = size
    return tuple(shape)
