"""Cuts a failing case down.

A value that becomes an output is no longer fused or folded away, which may hide the fault. So the model is not opened
up everywhere at once: each trial is a shorter model, compiled as any other.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Sequence

from netfold.verification.bisection.cases import Case

Fails = Callable[[Case], bool]

_MOST_STEPS_TRIED_SINGLY = 48


def first_true(count: int, holds: Callable[[int], bool]) -> int:
    """An index at which `holds` turns true, given that it does for the last. Doubling finds an early one."""
    low, high = 0, 0
    while high < count - 1 and not holds(high):
        low, high = high + 1, min(2 * high + 1, count - 1)
    return bisect_left(range(count), True, low, high, key=holds)


def shrink(case: Case, fails: Fails, by_layer: bool = True) -> Case:
    """`case` must fail. So does the result, which ends with the first layer, or else node, that goes wrong."""
    if case.sizes and fails(fixed := case.with_fixed_sizes()):
        case = fixed
    if not case.steps:
        return case
    case = _ending_early(case, fails, _ends(case, by_layer))
    if len(case.graph.outputs) > 1:
        singles = (case.cut([output.value]) for output in case.graph.outputs)
        case = next(filter(fails, singles), case)
    return _starting_late(case, fails)


def _ends(case: Case, by_layer: bool) -> list[int]:
    steps = case.steps
    return [
        end
        for end in range(1, len(steps) + 1)
        if not by_layer or end == len(steps) or steps[end].origin != steps[end - 1].origin
    ]


def _ending_early(case: Case, fails: Fails, ends: Sequence[int]) -> Case:
    end = ends[first_true(len(ends), lambda place: fails(case.until(ends[place])))]
    return case.until(end) if end < len(case.steps) else case


def _starting_late(case: Case, fails: Fails) -> Case:
    steps = case.steps
    if len(steps) > 1:
        last = first_true(len(steps), lambda place: fails(case.without(steps[: len(steps) - 1 - place])))
        case = case.without(steps[: len(steps) - 1 - last])
    place = len(case.steps) - 2 if len(case.steps) <= _MOST_STEPS_TRIED_SINGLY else -1
    while place >= 0:
        trial = case.without([case.steps[place]])
        if (removed := len(case.steps) - len(trial.steps)) and fails(trial):
            case, place = trial, place - removed + 1
        place -= 1
    return case
