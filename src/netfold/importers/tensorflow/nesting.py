"""The graphs of branches and loops. A tensor list crosses their border as its stack."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TypeAlias

from netfold.errors import UnsupportedError
from netfold.importers import control
from netfold.importers.control import Arm, Inside
from netfold.importers.tensorflow.items import Absent, Item, TensorList, tensor_of
from netfold.ir import Value, dims, dtypes, require
from netfold.ops import GraphBuilder
from netfold.ops.constants import scalar_constant

Body: TypeAlias = Callable[[GraphBuilder, Sequence[Item]], Sequence[Item]]


class _ListWritten(Exception):
    """An iteration has told the shape of a list's elements, so the loop is built again, to carry that list."""


def truth(b: GraphBuilder, x: Value) -> Value:
    """A scalar is true unless it is zero, and any other tensor unless it is empty."""
    return b.cast(x, dtypes.BOOL) if x.rank == 0 else b.less(0, b.sizes(x.type.size))


def _held(item: Item) -> Value | None:
    return item.stack if isinstance(item, TensorList) else item if isinstance(item, Value) else None


def _holding(item: Item, value: Value) -> Item:
    return TensorList(value.dtype, value.shape[0], value) if isinstance(item, TensorList) else value


def _passed(item: Item, inside: Inside) -> Item:
    return _holding(item, inside(value)) if (value := _held(item)) else item


def _filled(b: GraphBuilder, item: Item, like: Item) -> Item:
    """A list that is not yet written to takes the shape of its elements from `like`."""
    if isinstance(item, TensorList) and item.stack is None and (stack := _held(like)):
        return replace(item, stack=b.full((item.length, *stack.shape[1:]), 0, item.dtype))
    return item


def branch(b: GraphBuilder, flag: Value, then: Body, otherwise: Body, items: Sequence[Item]) -> Sequence[Item]:
    if (known := scalar_constant(flag)) is not None:
        return (then if known else otherwise)(b, items)
    results: list[Item] = []
    places: list[int] = []

    def arm(body: Body) -> Arm:
        return lambda inner, inside: body(inner, [_passed(item, inside) for item in items])

    def pairing(
        first: GraphBuilder, ones: Sequence[Item], second: GraphBuilder, others: Sequence[Item]
    ) -> Iterator[tuple[Value, Value]]:
        for place, (one, other) in enumerate(zip(ones, others)):
            results.append(other if isinstance(other, Absent) else one)
            if (left := _held(_filled(first, one, other))) and (right := _held(_filled(second, other, one))):
                places.append(place)
                yield left, right

    values = control.branch(b, flag, arm(then), arm(otherwise), filter(None, map(_held, items)), pairing)
    for place, value in zip(places, values):
        results[place] = _holding(results[place], value)
    return results


def _may_stay(start: Value, end: Value, known: set[str]) -> bool:
    """Whether a carried value is taken to keep its shape. One that is appended to is not."""
    grows = any(old != new and dims.provably_at_most(old, new) for old, new in zip(start.shape, end.shape))
    return control.may_be_alike(start, end, known) and not grows


def repeat(b: GraphBuilder, condition: Body, body: Body, items: Sequence[Item], fixed: Collection[int]) -> list[Item]:
    """No iteration changes the items at the places `fixed`."""
    starts, known = list(items), set(b.symbol_names)

    def state(values: Sequence[Value], inside: Inside) -> list[Item]:
        given = dict(zip(carried, values))
        return [_holding(item, given[at]) if at in given else _passed(item, inside) for at, item in enumerate(starts)]

    def test(inner: GraphBuilder, values: Sequence[Value], inside: Inside) -> Value:
        return truth(inner, tensor_of(condition(inner, state(values, inside))[0]))

    def step(inner: GraphBuilder, values: Sequence[Value], inside: Inside) -> list[Value]:
        ends = body(inner, state(values, inside))
        require(len(ends) == len(starts), f"it carries {len(starts)} values, but an iteration gives {len(ends)}")
        for stack in (end.stack for end in ends if isinstance(end, TensorList) and end.stack):
            if not control.may_be_alike(stack, stack, known):
                raise UnsupportedError(f"the shape of a list cannot depend on the iteration, as {stack.type} does")
        if (filled := [_filled(b, start, end) for start, end in zip(starts, ends)]) != starts:
            starts[:] = filled
            raise _ListWritten
        given = [_held(_filled(inner, ends[at], starts[at])) or tensor_of(ends[at]) for at in carried]
        return [inner.assume(y, x.shape) if _may_stay(x, y, known) else y for x, y in zip(values, given)]

    while True:
        carried = {at: value for at, item in enumerate(starts) if at not in fixed and (value := _held(item))}
        others = [value for at, item in enumerate(starts) if at not in carried and (value := _held(item))]
        with suppress(_ListWritten):
            return state(control.while_loop(b, test, step, list(carried.values()), others), control.unchanged)
