"""The graphs of branches and loops. A tensor list crosses their border as its stack."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import TypeAlias

from netfold.errors import UnsupportedError
from netfold.importers.capturing import OuterValues, finish
from netfold.importers.tensorflow.items import Absent, Item, TensorList, tensor_of
from netfold.ir import Value, dims, dtypes, require
from netfold.ops import GraphBuilder, If, Loop
from netfold.ops.constants import scalar_constant

Body: TypeAlias = Callable[[GraphBuilder, Sequence[Item]], Sequence[Item]]

_ENDLESS = 2**63 - 1


def truth(b: GraphBuilder, x: Value) -> Value:
    """A scalar is true unless it is zero, and any other tensor unless it is empty."""
    return b.cast(x, dtypes.BOOL) if x.rank == 0 else b.less(0, b.sizes(x.type.size))


def _held(item: Item) -> Value | None:
    return item.stack if isinstance(item, TensorList) else item if isinstance(item, Value) else None


def _holding(item: Item, value: Value) -> Item:
    return TensorList(value.dtype, value.shape[0], value) if isinstance(item, TensorList) else value


def _outer_values(items: Sequence[Item]) -> OuterValues:
    return OuterValues(filter(None, map(_held, items)))


def _passed(outer: OuterValues, inner: GraphBuilder, items: Sequence[Item]) -> list[Item]:
    inside = outer.pass_into(inner)
    return [_holding(item, inside(value)) if (value := _held(item)) else item for item in items]


def _filled(b: GraphBuilder, item: Item, like: Item) -> Item:
    """A list that is not yet written to takes the shape of its elements from `like`."""
    if isinstance(item, TensorList) and item.stack is None and (stack := _held(like)):
        return replace(item, stack=b.full((item.length, *stack.shape[1:]), 0, item.dtype))
    return item


def _require_alike(one: Value, other: Value, outer_symbols: Collection[str], rule: str) -> None:
    own = {symbol.name for size in one.shape + other.shape for symbol in dims.symbols_of(size)}
    differ = one.rank != other.rank or any(map(dims.provably_different, one.shape, other.shape))
    if differ or own.difference(outer_symbols) or one.dtype != other.dtype:
        raise UnsupportedError(f"{rule}, but one is {one.type} and the other {other.type}")


def branch(b: GraphBuilder, flag: Value, then: Body, otherwise: Body, items: Sequence[Item]) -> Sequence[Item]:
    if (known := scalar_constant(flag)) is not None:
        return (then if known else otherwise)(b, items)
    outer, outer_symbols, first, second = _outer_values(items), set(b.symbol_names), b.nested(), b.nested()
    ones, others = then(first, _passed(outer, first, items)), otherwise(second, _passed(outer, second, items))
    require(len(ones) == len(others), "its branches give different numbers of results")
    results: list[Item] = []
    pairs: dict[int, tuple[Value, Value]] = {}
    for place, (one, other) in enumerate(zip(ones, others)):
        results.append(other if isinstance(other, Absent) else one)
        left, right = _held(_filled(first, one, other)), _held(_filled(second, other, one))
        if left and right:
            _require_alike(left, right, outer_symbols, "its branches must give the same shapes")
            pairs[place] = left, second.assume(right, left.shape)
    if pairs:
        op = If(
            finish(first, [pair[0] for pair in pairs.values()]), finish(second, [pair[1] for pair in pairs.values()])
        )
        for place, value in zip(pairs, b.emit_all(op, flag, *outer.operands)):
            results[place] = _holding(results[place], value)
    return results


def repeat(b: GraphBuilder, test: Body, turn: Body, items: Sequence[Item], fixed: Collection[int]) -> Sequence[Item]:
    """TensorFlow tests before each turn, and a `Loop` before the first turn and at the end of each.

    No turn changes the items at the places `fixed`. A turn that first writes to a list is built again, to carry it.
    """

    def going(b: GraphBuilder, items: Sequence[Item]) -> Value:
        return truth(b, tensor_of(test(b, items)[0]))

    flag, starts, outer_symbols = going(b, items), list(items), set(b.symbol_names)
    while True:
        carried = {at: value for at, item in enumerate(starts) if at not in fixed and (value := _held(item))}
        others = {at: item for at, item in enumerate(starts) if at not in carried}
        outer, inner = _outer_values(list(others.values())), b.nested()
        inner.input("index", dtypes.INT64, ())
        inside = {at: _holding(starts[at], inner.input(f"carried{at}", x.dtype, x.shape)) for at, x in carried.items()}
        inside |= zip(others, _passed(outer, inner, list(others.values())))
        ends = list(turn(inner, [inside[at] for at in range(len(starts))]))
        require(len(ends) == len(starts), f"it carries {len(starts)} values, but a turn gives {len(ends)}")
        for end in filter(None, map(_held, ends)):
            _require_alike(end, end, outer_symbols, "a carried shape cannot depend on the turn")
        filled = [_filled(b, start, end) for start, end in zip(starts, ends)]
        if all(new is old for new, old in zip(filled, starts)):
            break
        starts = filled
    given = []
    for at, start in carried.items():
        end = _held(_filled(inner, ends[at], starts[at])) or tensor_of(ends[at])
        _require_alike(start, end, outer_symbols, "a carried value must have one shape before and after a turn")
        given.append(inner.assume(end, start.shape))
    if carried:
        op = Loop(finish(inner, [going(inner, ends), *given]), len(given), tuple(x.type for x in carried.values()))
        count = b.constant(_ENDLESS, dtypes.INT64)
        for at, value in zip(carried, b.emit_all(op, count, flag, *carried.values(), *outer.operands)):
            starts[at] = _holding(starts[at], value)
    return starts
