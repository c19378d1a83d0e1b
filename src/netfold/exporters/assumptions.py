"""Telling the guards that a graph has assumed from those that its source needs too."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from netfold.ir import Graph, Guard, dims
from netfold.ops import Assume

_MOST_NOTES = 4


def necessary_guards(*graphs: Graph) -> set[Guard]:
    """Those without which an op has no meaning, so that the source gives no answer either.

    An op may need a guard only because of the types that an assumption gave, so one that is also assumed is left out.
    """
    needed: set[Guard] = set()
    assumed: set[Guard] = set()
    for node in (node for graph in graphs for node in graph.nodes):
        for guard in node.op.guards(*(value.type for value in node.inputs)):
            (assumed if isinstance(node.op, Assume) and _may_broadcast(guard) else needed).add(guard)
    return needed - assumed


def _may_broadcast(guard: Guard) -> bool:
    return not (dims.provably_different(guard.left, 1) and dims.provably_different(guard.right, 1))


def bounds_only_the_range(guard: Guard) -> bool:
    """No tensor that fits in memory has a size beyond int32."""
    limits = (side for side in (guard.left, guard.right) if isinstance(side, int))
    return guard.relation == "<=" and any(abs(limit) >= dims.LARGEST_SIZE for limit in limits)


def assumed_guards(source: Graph, lowered: Graph) -> list[Guard]:
    """What the file relies on although the source may not."""
    necessary = necessary_guards(source)
    return [guard for guard in lowered.guards if guard not in necessary and not bounds_only_the_range(guard)]


def guard_notes(runtime: str, guards: Sequence[Guard]) -> Iterator[str]:
    for guard in guards[:_MOST_NOTES]:
        why = f"{guard.reason} ({guard.origin!r})"
        yield f"{runtime} does not check that {guard}, and may answer wrongly otherwise: {why}"
    if len(guards) > _MOST_NOTES:
        yield f"{runtime} does not check {len(guards) - _MOST_NOTES} more such conditions"
