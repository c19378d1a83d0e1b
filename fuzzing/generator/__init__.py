"""Seeded random graphs, in which ops meet as they do in no single op's test."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace
from random import Random

from fuzzing.generator import arithmetic, idioms, layers, moves
from fuzzing.generator.conditioning import is_steady
from fuzzing.generator.drawing import Drawing, Misfit, needs
from netfold.errors import GraphError
from netfold.ir import Array, Graph, Value, dims
from netfold.verification.bisection.cases import Case

_STEPS = {**moves.STEPS, **arithmetic.STEPS, **layers.STEPS, **idioms.STEPS}
_MOST_ELEMENTS = 12_000
_MOST_AXES = 5


@dataclass(frozen=True)
class RandomCase:
    """`feeds` has several entries where sizes are free. `rejected` counts the unsteady graphs drawn before this one."""

    graph: Graph
    feeds: list[dict[str, Array]]
    rejected: int = 0


def random_case(seed: int) -> RandomCase:
    """The first graph from this seed whose answers are finite, and steady under rounding."""
    random, rejected = Random(seed), 0
    while True:
        try:
            case = _draw(Drawing(random))
        except Misfit:
            continue
        if all(is_steady(Case(case.graph, feeds)) for feeds in case.feeds):
            return replace(case, rejected=rejected)
        rejected += 1


def _draw(d: Drawing) -> RandomCase:
    d.values.append(d.operand(d.shape(), d.dtype(), constant=0))
    results: list[Value] = []
    wanted = d.pick(2, 3, 4, 5, 6, 8, 10, 12, 15)
    for attempt in itertools.takewhile(lambda _: len(results) < wanted, range(10 * wanted)):
        d.b.origin = f"step{attempt}"
        if result := _step(d, d.values[-1] if d.chance(0.7) else d.pick(*d.values)):
            results.append(result)
    needs(len(results) > 1)
    needs(all(guard.holds(binding) for guard in d.b.guards for binding in d.bindings))
    read = {
        value for node in d.b.finish({str(place): x for place, x in enumerate(results)}).nodes for value in node.inputs
    }
    outputs = [value for value in results if value not in read]
    outputs += [d.pick(*d.values) for _ in range(d.pick(0, 0, 0, 1, 2))]
    d.random.shuffle(outputs)
    graph = d.b.finish({f"output{place}": value for place, value in enumerate(outputs)})
    used = {*read, *outputs}
    inputs = tuple(x for x in graph.inputs if x in used or dims.static(x.shape) is None or d.chance(0.2))
    feeds = [{value.name: d.arrays[value][run] for value in inputs} for run in range(len(d.bindings))]
    return RandomCase(replace(graph, inputs=inputs), feeds)


def _step(d: Drawing, x: Value) -> Value | None:
    (step,) = d.random.choices(list(_STEPS), list(_STEPS.values()))
    try:
        result = step(d, x)
    except (Misfit, GraphError):
        return None
    too_small = d.portable and not d.least(result.type.size)
    if result in d.values or result.rank > _MOST_AXES or d.most(result.type.size) > _MOST_ELEMENTS or too_small:
        return None
    d.values.append(result)
    return result
