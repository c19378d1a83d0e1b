"""The error for a graph that a format cannot express."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from netfold.errors import UnsupportedError
from netfold.ir import Node, Op


class Inexpressible(Exception):
    """Ends a rule as declining does. The message is what the user reads if no other rule lowers the node."""


@dataclass(frozen=True)
class _Port(Op):
    role: str

    @property
    def label(self) -> str:
        return self.role


def port_node(name: str, is_input: bool) -> Node:
    """What stands for an input or an output in a refusal."""
    return Node(_Port("input" if is_input else "output"), (), (), name)


def refuse(format_name: str, problems: Iterable[tuple[Node, str]]) -> None:
    """Names every source layer, grouped by op and reason. Does nothing where there is no problem."""
    layers: dict[tuple[str, str], dict[str, None]] = {}
    for node, reason in problems:
        layers.setdefault((node.op.label, reason), {})[node.origin] = None
    if layers:
        lines = (f"  {label} at {', '.join(map(repr, names))}: {reason}" for (label, reason), names in layers.items())
        heading = f"{format_name} cannot express these layers, so nothing was written:"
        raise UnsupportedError("\n".join((heading, *lines)))
