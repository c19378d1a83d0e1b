"""The server's log: latencies, and warnings that do not repeat with every frame."""

from __future__ import annotations

import logging
import time
from collections import deque
from dataclasses import dataclass, field

log = logging.getLogger("netfold.serve")

PERIOD_SECONDS = 60
_NEAR_SHARE = 0.75
_MOST_SAMPLES = 2048
_MOST_TOPICS = 64


@dataclass
class _Latencies:
    frames: int = 0
    slowest: float = 0
    latest: deque[float] = field(default_factory=lambda: deque(maxlen=_MOST_SAMPLES))


class Journal:
    """`timeout` is the seconds that a client waits for a frame's reply."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._latencies: dict[str, _Latencies] = {}
        self._warned: dict[object, float] = {}

    def warn(self, topic: object, text: str) -> None:
        """At most once a period for a topic."""
        now = time.monotonic()
        self._warned = {known: then for known, then in self._warned.items() if now - then < PERIOD_SECONDS}
        if topic not in self._warned and len(self._warned) < _MOST_TOPICS:
            self._warned[topic] = now
            log.warning("%s", text)

    def record(self, name: str, seconds: float) -> None:
        """From a frame's arrival to its reply, so with its wait for the model."""
        latencies = self._latencies.setdefault(name, _Latencies())
        latencies.frames += 1
        latencies.slowest = max(latencies.slowest, seconds)
        latencies.latest.append(seconds)
        if seconds >= _NEAR_SHARE * self._timeout:
            late = f"Frigate drops a reply after {1000 * self._timeout:g} ms"
            mend = "use a smaller model or more --threads, or raise its request_timeout_ms and --timeout-ms"
            self.warn(("slow", name), f"{name!r} took {1000 * seconds:.0f} ms for a frame, and {late}; {mend}")

    def report(self) -> None:
        """Logs the latencies since the last report."""
        for name, latencies in self._latencies.items():
            ordered = sorted(latencies.latest)
            figures = (ordered[len(ordered) // 2], ordered[len(ordered) * 95 // 100], latencies.slowest)
            text = "%r: %d frames, latency median %.1f ms, p95 %.1f ms, slowest %.1f ms"
            log.info(text, name, latencies.frames, *(1000 * seconds for seconds in figures))
        self._latencies.clear()
