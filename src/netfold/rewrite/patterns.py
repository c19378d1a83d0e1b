"""Declarative patterns over values, matched with backtracking."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from netfold.ir import Node, Op, Value


@dataclass(frozen=True)
class Match:
    """What a pattern has captured so far. `private` nodes must have no reader outside `nodes`."""

    captures: Mapping[str, Any] = field(default_factory=dict)
    nodes: tuple[Node, ...] = ()
    private: tuple[Node, ...] = ()

    def capture(self, name: str, item: Any) -> Iterator[Match]:
        """A name that is captured twice must stand for the same thing."""
        if name not in self.captures:
            yield Match({**self.captures, name: item}, self.nodes, self.private)
        elif self.captures[name] == item:
            yield self

    def including(self, node: Node) -> Match:
        return Match(self.captures, (*self.nodes, node), (*self.private, node))


class Pattern:
    def match(self, value: Value, state: Match) -> Iterator[Match]:
        """Every way in which `value` fits, given what `state` has captured."""
        raise NotImplementedError

    def may_match(self, op: Op | None, operands: Sequence[Op | None] | None = None) -> bool:
        """False if no result of `op` can match, judging only by its class and label and those of its operands' ops."""
        return True

    def bind(self, name: str) -> Pattern:
        """Captures the op, with its attributes."""
        return _Bound(self, name, lambda value: value.op)

    def capture(self, name: str) -> Pattern:
        """Captures the value."""
        return _Bound(self, name, lambda value: value)

    def shared(self) -> Pattern:
        """Lets the rest of the graph read the values that this part matches."""
        return _Shared(self)

    def __or__(self, other: Pattern) -> Pattern:
        return _Either(self, other)


@dataclass(frozen=True)
class Where(Pattern):
    """Any value that passes `test`."""

    test: Callable[[Value], bool] = lambda value: True

    def match(self, value: Value, state: Match) -> Iterator[Match]:
        if self.test(value):
            yield state


def variable(name: str) -> Pattern:
    return Where().capture(name)


@dataclass(frozen=True)
class Apply(Pattern):
    """A result of an op of this class with these attributes. `operands=None` takes any; commutative ones may swap."""

    op_class: type[Op] | tuple[type[Op], ...]
    operands: tuple[Pattern, ...] | None = None
    attributes: Mapping[str, Any] = field(default_factory=dict)
    label: str | None = None

    def may_match(self, op: Op | None, operands: Sequence[Op | None] | None = None) -> bool:
        if op is None or not isinstance(op, self.op_class) or self.label not in (None, op.label):
            return False
        if operands is None or self.operands is None:
            return True
        orders = (operands, operands[::-1]) if op.commutative else (operands,)
        return any(all(part.may_match(each) for part, each in zip(self.operands, order)) for order in orders)

    def fits(self, op: Op) -> bool:
        if not isinstance(op, self.op_class) or (self.label and self.label != op.label):
            return False
        return not self.attributes or all(getattr(op, name) == wanted for name, wanted in self.attributes.items())

    def match(self, value: Value, state: Match) -> Iterator[Match]:
        node = value.node
        if node is None or not self.fits(node.op):
            return
        if self.operands is None:
            yield state.including(node)
        elif len(self.operands) == len(node.inputs):
            for inputs in dict.fromkeys([node.inputs, node.inputs[::-1]] if node.op.commutative else [node.inputs]):
                yield from _match_each(self.operands, inputs, state.including(node))


@dataclass(frozen=True)
class Chain(Pattern):
    """`terms` joined by an associative, commutative op, in any order and with any brackets."""

    link: Apply
    terms: tuple[Pattern, ...]

    def may_match(self, op: Op | None, operands: Sequence[Op | None] | None = None) -> bool:
        return self.link.may_match(op)

    def match(self, value: Value, state: Match) -> Iterator[Match]:
        for leaves, linked in self._split(value, len(self.terms), state):
            for order in dict.fromkeys(itertools.permutations(leaves)):
                yield from _match_each(self.terms, order, linked)

    def _split(self, value: Value, count: int, state: Match) -> Iterator[tuple[tuple[Value, ...], Match]]:
        if count == 1:
            yield (value,), state
        elif value.node and self.link.fits(value.node.op):
            left, right = value.node.inputs
            for on_left in range(1, count):
                for first, partly in self._split(left, on_left, state.including(value.node)):
                    for second, wholly in self._split(right, count - on_left, partly):
                        yield first + second, wholly


@dataclass(frozen=True)
class _Wrapper(Pattern):
    inner: Pattern

    def may_match(self, op: Op | None, operands: Sequence[Op | None] | None = None) -> bool:
        return self.inner.may_match(op, operands)


@dataclass(frozen=True)
class _Bound(_Wrapper):
    name: str
    pick: Callable[[Value], Any]

    def match(self, value: Value, state: Match) -> Iterator[Match]:
        for found in self.inner.match(value, state):
            yield from found.capture(self.name, self.pick(value))


@dataclass(frozen=True)
class _Shared(_Wrapper):
    def match(self, value: Value, state: Match) -> Iterator[Match]:
        return (replace(found, private=state.private) for found in self.inner.match(value, state))


@dataclass(frozen=True)
class _Either(Pattern):
    first: Pattern
    second: Pattern

    def may_match(self, op: Op | None, operands: Sequence[Op | None] | None = None) -> bool:
        return self.first.may_match(op, operands) or self.second.may_match(op, operands)

    def match(self, value: Value, state: Match) -> Iterator[Match]:
        yield from self.first.match(value, state)
        yield from self.second.match(value, state)


def _match_each(patterns: Sequence[Pattern], values: Sequence[Value], state: Match) -> Iterator[Match]:
    if not patterns:
        yield state
        return
    for found in patterns[0].match(values[0], state):
        yield from _match_each(patterns[1:], values[1:], found)
