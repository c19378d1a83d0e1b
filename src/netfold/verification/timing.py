"""Timing engines fairly on a noisy machine: they take turns in short bursts, and the lower quartile counts."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from netfold.errors import OptionError

FEWEST_ROUNDS = 8


@dataclass(frozen=True)
class Timing:
    """The seconds that each call took."""

    samples: tuple[float, ...]

    def percentile(self, rank: float) -> float:
        return float(np.percentile(self.samples, rank))

    @property
    def score(self) -> float:
        """The lower quartile in seconds. Noise only ever adds time, and the minimum rewards one lucky call."""
        return self.percentile(25)


def time_in_turns(
    engines: Mapping[str, Callable[[], object]],
    rounds: int = FEWEST_ROUNDS,
    burst_seconds: float = 0.1,
    clock: Callable[[], float] = time.perf_counter,
) -> dict[str, Timing]:
    """In each round every engine warms up, and is then timed for `burst_seconds` and at least one call.

    Warming up refills the caches, and outlasts the spinning of the previous engine's threads.
    The order rotates from round to round.
    """
    if rounds < FEWEST_ROUNDS:
        raise OptionError(f"timing needs at least {FEWEST_ROUNDS} rounds, not {rounds}")
    names = list(engines)
    samples: dict[str, list[float]] = {name: [] for name in names}
    for turn in range(rounds):
        for place in range(len(names)):
            name = names[(turn + place) % len(names)]
            _burst(engines[name], burst_seconds / 2, clock)
            samples[name] += _burst(engines[name], burst_seconds, clock)
    return {name: Timing(tuple(taken)) for name, taken in samples.items()}


def _burst(call: Callable[[], object], seconds: float, clock: Callable[[], float]) -> list[float]:
    taken = []
    deadline = clock() + seconds
    while True:
        start = clock()
        call()
        end = clock()
        taken.append(end - start)
        if end >= deadline:
            return taken
