"""The graph of a branch or a loop takes what it needs from outside as inputs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from netfold.errors import UnsupportedError
from netfold.ir import Graph, Value, dims, require
from netfold.ops import Broadcast, Constant, GraphBuilder, If, Iota, Reshape, Sizes


class OuterValues:
    """Constants are emitted again inside, so that they fold and weights are packed. The rest are `operands`."""

    def __init__(self, values: Iterable[Value]) -> None:
        self.operands = [value for value in dict.fromkeys(values) if not _is_known(value)]

    def pass_into(self, inner: GraphBuilder) -> Callable[[Value], Value]:
        """Adds an input to `inner` for each operand, and gives a function from a value to what it is in there."""
        inputs = {value: inner.input(f"outer{at}", value.dtype, value.shape) for at, value in enumerate(self.operands)}

        def inside(value: Value) -> Value:
            if value in inputs or value.op is None:
                return inputs[value]
            return inner.emit(value.op, *map(inside, value.operands))

        return inside


def finish(inner: GraphBuilder, results: Sequence[Value]) -> Graph:
    return inner.finish({str(place): value for place, value in enumerate(results)})


def joined(first: GraphBuilder, chosen: list[Value], second: GraphBuilder, others: list[Value], known: set[str]) -> If:
    """The branches as one op. `known` names the sizes that there were before they were built."""
    require(len(chosen) == len(others), "its branches give different numbers of results")
    for one, other in zip(chosen, others):
        late = {symbol.name for size in one.shape + other.shape for symbol in dims.symbols_of(size)} - known
        if late or one.rank != other.rank or any(map(dims.provably_different, one.shape, other.shape)):
            raise UnsupportedError(f"its branches must give the same shape, but give {one.type} and {other.type}")
    alike = [second.assume(other, one.shape) for one, other in zip(chosen, others)]
    return If(finish(first, chosen), finish(second, alike))


def _is_known(value: Value) -> bool:
    op = value.op
    return isinstance(op, Constant | Sizes | Iota) or (
        isinstance(op, Broadcast | Reshape) and _is_known(*value.operands)
    )
