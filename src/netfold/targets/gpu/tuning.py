"""Chooses each kernel's tile once: by timing the candidates on a GPU, or from netfold's cache."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import astuple

from netfold.errors import CompileError, UnsupportedError
from netfold.runtime.cache.store import open_cache
from netfold.targets.gpu.device import Device, Launcher, Work
from netfold.targets.gpu.kernels.kernel import Tile
from netfold.targets.gpu.plans import Launch

_SMALLEST_FREE_COUNT = 64  # a tile serves every later size, so a tiny first one must not make it tiny
_REPEATS, _ROUNDS = 8, 3


class Tuner:
    def __init__(self, device: Device, fast_math: bool) -> None:
        self._device, self._fast_math = device, fast_math
        self._candidates: dict[str, dict[Tile, Launcher]] = {}  # by the request's text

    def _key(self, launch: Launch) -> object:
        return "tile", self._device.identity, self._fast_math, launch.request.text, launch.counts

    def _tiles(self, launch: Launch) -> list[Tile]:
        sizes = zip(launch.call.counts, launch.counts)
        counts = [count if isinstance(size, int) else max(count, _SMALLEST_FREE_COUNT) for size, count in sizes]
        tiles = launch.request.kernel.tiles(counts, self._device.hardware)
        if len(tiles) == 1 or self._device.identity is None:
            return tiles[:1]
        entry = cache.read("kernel", self._key(launch)) if (cache := open_cache()) else None
        return [tile for tile in tiles if entry and astuple(tile) == entry.record] or tiles

    def load(self, launches: Sequence[Launch]) -> None:
        """Compiles the candidates of the kernels that are new. One that the device has no room for is left out."""
        new = {each.request.text: each for each in reversed(launches) if each.request.text not in self._candidates}
        wanted = [(launch, tile) for launch in new.values() for tile in self._tiles(launch)]
        sources = [launch.request.source(tile, self._fast_math) for launch, tile in wanted]
        failures: list[tuple[Launch, Exception]] = []
        for (launch, tile), loaded in zip(wanted, self._device.load(sources) if sources else ()):
            if isinstance(loaded, Exception):
                failures.append((launch, loaded))
            else:
                self._candidates.setdefault(launch.request.text, {})[tile] = loaded
        for launch, error in failures:
            if launch.request.text not in self._candidates:
                subject = f"{launch.call.label} in layer {launch.call.origin!r}"
                raise CompileError(f"Triton made no kernel of {subject} for {self._device.name}: {error}") from error

    def bind(self, launch: Launch, base: int) -> Work:
        """The steps before it must have run, since a candidate reads their indices. No kernel overwrites its input."""
        candidates = self._candidates[launch.request.text]
        works = {tile: self._work(launch, base, tile, launcher) for tile, launcher in candidates.items()}
        if len(works) == 1:
            return works.popitem()[1]
        best = min(works, key=lambda tile: self.seconds(works[tile]))
        self._candidates[launch.request.text] = {best: candidates[best]}
        if cache := open_cache():
            cache.write("kernel", self._key(launch), astuple(best))
        return works[best]

    def _work(self, launch: Launch, base: int, tile: Tile, launcher: Launcher) -> Work:
        programs = launch.request.kernel.programs(launch.counts, tile)
        if programs > self._device.hardware.most_programs(tile.warps):
            raise UnsupportedError(f"layer {launch.call.origin!r} is too large for one launch; feed smaller inputs")
        return functools.partial(launcher, programs, launch.arguments(base))

    def seconds(self, work: Work) -> float:
        """In a captured graph, since a launch from Python takes longer than a small kernel does."""
        if self._device.identity is None:
            return self._device.seconds(work)

        def repeated() -> None:
            for _ in range(_REPEATS):
                work()

        work()
        replay = self._device.capture(repeated)
        return min(self._device.seconds(replay) for _ in range(_ROUNDS)) / _REPEATS
