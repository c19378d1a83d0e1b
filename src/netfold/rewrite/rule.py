"""A rule: a pattern, and a function that builds the replacement or declines."""

from __future__ import annotations

import inspect
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TypeAlias

from netfold.ir import Node, Value
from netfold.rewrite.patterns import Pattern


@dataclass(frozen=True)
class Declined:
    reason: str


def decline(reason: str) -> Declined:
    return Declined(reason)


Outcome: TypeAlias = Value | tuple[Value, ...] | Declined
Readers: TypeAlias = Callable[[Value], Iterable[Node]]


@dataclass(frozen=True)
class Rule:
    name: str
    pattern: Pattern
    replace: Callable[..., Outcome]
    wanted: tuple[str, ...]
    priority: int = 0


def rule(pattern: Pattern, priority: int = 0) -> Callable[[Callable[..., Outcome]], Rule]:
    """Makes a rule of `function(b, **captures)`. At one node, rules of higher priority are tried first.

    The function names the captures that it wants, `root` for the matched value, and `readers` for a function that
    gives the nodes that read a value. A capture from an alternative that was not taken is None.
    """

    def make(function: Callable[..., Outcome]) -> Rule:
        wanted = tuple(inspect.signature(function).parameters)[1:]
        return Rule(function.__name__, pattern, function, wanted, priority)

    return make


@dataclass
class Trace:
    """What the driver did, across passes. With `stop_after`, it makes that many rewrites and no more."""

    stop_after: int | None = None
    steps: list[tuple[str, str]] = field(default_factory=list)  # the rule, and the source layer where it fired
    declined: Counter[tuple[str, str]] = field(default_factory=Counter)  # the rule, and its reason
    # For a source layer that lost a node: the rule ("" for equal nodes that merged), and the layer that took its work.
    heirs: dict[str, tuple[str, str]] = field(default_factory=dict)

    @property
    def fired(self) -> Counter[str]:
        return Counter(name for name, _ in self.steps)

    @property
    def stopped(self) -> bool:
        return self.stop_after is not None and len(self.steps) >= self.stop_after

    @contextmanager
    def recording(self) -> Iterator[Trace]:
        """Within the block, this is the trace of every rewrite that is given none, such as a target's."""
        token = _RECORDING.set(self)
        try:
            yield self
        finally:
            _RECORDING.reset(token)

    @staticmethod
    def current() -> Trace:
        return _RECORDING.get() or Trace()


_RECORDING: ContextVar[Trace | None] = ContextVar("trace", default=None)
