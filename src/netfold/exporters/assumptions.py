"""What a file assumes of its input sizes although its source may not. The file checks these, and fails otherwise."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from netfold.ir import Expr, Graph, Guard, dims
from netfold.ir.types import TRACED, TRACED_SIZES
from netfold.ir.verifier import all_nodes
from netfold.ops import Assume

CHECK_LAYER = "netfold_assumed_sizes_do_not_hold"
_MOST_SHOWN = 3


@dataclass(frozen=True)
class InputChecks:
    """What the types of the inputs assume. Each symbol in `measured` is the real size of an input along an axis."""

    guards: tuple[Guard, ...] = ()
    measured: Mapping[dims.Symbol, tuple[str, int]] = field(default_factory=dict)

    @staticmethod
    def of(graph: Graph, least: int = 0, checks_fixed_sizes: bool = False) -> InputChecks:
        """`least` is the smallest size that the runtime has, and it may itself hold an input to its fixed sizes."""
        shapes = {value.name: value.shape or () for value in graph.inputs}
        guards, measured = [], {}
        for symbol in dict.fromkeys(
            filter(None, (dims.as_symbol(size) for shape in shapes.values() for size in shape))
        ):
            size, reason = dims.symbol(symbol.name, *symbol.bounds), "the model was made for a range of sizes"
            guards += [Guard(symbol.low, "<=", size, reason)] * (symbol.low > least)
            guards += [Guard(size, "<=", symbol.high, reason)] * (symbol.high < dims.LARGEST_SIZE)
        for name, axis in _traced_sizes(graph):
            if axis < len(shapes.get(name, ())) and not (checks_fixed_sizes and isinstance(shapes[name][axis], int)):
                symbol = dims.Symbol(f"axis {axis} of {name}")
                measured[symbol] = name, axis
                guards.append(Guard(dims.symbol(symbol.name), "==", shapes[name][axis], f"{TRACED} that size"))
        return InputChecks(tuple(guards), measured)


def _traced_sizes(graph: Graph) -> list[tuple[str, int]]:
    try:
        return [(str(name), abs(int(axis))) for name, axis in json.loads(graph.metadata.get(TRACED_SIZES, "[]"))]
    except (TypeError, ValueError):  # any file may have metadata of that name
        return []


def necessary_guards(*graphs: Graph) -> set[Guard]:
    """Those without which an op has no meaning, so that the source gives no answer either.

    An op may need a guard only because of the types that an assumption gave, or of the branch that a trace took, so
    one that is also assumed is left out.
    """
    needed: set[Guard] = set()
    assumed = {guard for graph in graphs for guard in graph.guards if guard.reason.startswith(TRACED)}
    for node in (node for graph in graphs for node in all_nodes(graph)):
        for guard in node.op.guards(*(value.type for value in node.inputs)):
            (assumed if isinstance(node.op, Assume) and _may_broadcast(guard) else needed).add(guard)
    return needed - assumed


def _may_broadcast(guard: Guard) -> bool:
    return not (dims.provably_different(guard.left, 1) and dims.provably_different(guard.right, 1))


def assumed_guards(graph: Graph, necessary: set[Guard]) -> list[Guard]:
    return [guard for guard in graph.guards if guard not in necessary and not _bounds_only_the_range(guard)]


def _bounds_only_the_range(guard: Guard) -> bool:
    """No tensor that fits in memory has a size beyond int32."""
    limits = (side for side in (guard.left, guard.right) if isinstance(side, int))
    return guard.relation == "<=" and any(abs(limit) >= dims.LARGEST_SIZE for limit in limits)


def breach(guard: Guard) -> Expr:
    """1 where the guard is broken, and else 0. It is not simplified, since the sizes fed may leave their bounds."""
    gap = guard.left - guard.right
    excess = dims.Call("max", gap, -gap if guard.relation == "==" else 0)
    return Expr({(dims.Call("min", Expr({(excess,): 1}), 1),): 1})


def guard_notes(guards: Sequence[Guard]) -> Iterator[str]:
    if guards:
        more = len(guards) - _MOST_SHOWN
        listed = "; ".join(map(str, guards[:_MOST_SHOWN])) + (f"; and {more} more" if more > 0 else "")
        yield f"the file fails, even where the source has an answer, at sizes that break: {listed}"


def shape_assertions(graph: Graph) -> Iterator[str]:
    """Lines of Python that hold `feeds` to the declared shapes, for runtimes that take any."""
    first: dict[dims.Dim, str] = {}
    for value in graph.inputs:
        shape = f"np.shape(feeds[{value.name!r}])"
        tests = [
            f"{shape} == {value.shape}" if dims.static(value.shape) is not None else f"len({shape}) == {value.rank}"
        ]
        for axis, size in enumerate(value.shape if dims.static(value.shape) is None else ()):
            if isinstance(size, int) or size in first:
                tests.append(f"{shape}[{axis}] == {first.get(size, size)}")
            else:
                first[size] = f"{shape}[{axis}]"
        yield f"assert {' and '.join(tests)}"
