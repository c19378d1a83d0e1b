"""All that an executable asks of the place where it runs."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, TypeAlias

from netfold.ir import Array, Value
from netfold.runtime.conversion import as_array
from netfold.targets.gpu.hardware import Hardware
from netfold.targets.gpu.kernels.code import Source

Launcher: TypeAlias = Callable[[int, Sequence[int]], None]  # takes the size of the grid, and the arguments
Work: TypeAlias = Callable[[], None]


@dataclass(frozen=True)
class Memory:
    """Bytes on the device, which live as long as `cells` does. A slice of `cells` is a part of them."""

    address: int
    cells: Any


@dataclass(frozen=True)
class Resident:
    """A feed that is on the device already: dense, aligned, and of the input's type."""

    address: int
    shape: tuple[int, ...]
    tensor: Any


Feed: TypeAlias = Array | Resident


class Device(ABC):
    """Everything but `take` and `on_host` is called inside `exclusive`, and happens in the order of the calls."""

    name: str
    hardware: Hardware
    identity: object | None  # what tuned tiles are cached by; None where timings mean nothing

    def take(self, feed: Any, value: Value) -> Feed:
        return as_array(feed, value)

    def on_host(self, feed: Feed) -> Array:
        assert not isinstance(feed, Resident)
        return feed

    @abstractmethod
    def exclusive(self, after_caller: bool = False) -> AbstractContextManager[object]:
        """Keeps other threads off the device. With `after_caller`, work waits for what the caller has queued."""

    @abstractmethod
    def load(self, sources: Sequence[Source]) -> list[Launcher | Exception]:
        """Each kernel, or why it cannot run."""

    @abstractmethod
    def allocate(self, count: int) -> Memory: ...

    @abstractmethod
    def staging(self, count: int) -> Array:
        """Bytes on the host that the device copies quickly."""

    @abstractmethod
    def copy(self, target: Any, source: Any) -> None:
        """Each is a part of a memory's cells, or an array of bytes. The copy may go on until `wait`."""

    @abstractmethod
    def wait(self) -> None: ...

    @abstractmethod
    def capture(self, work: Work) -> Work:
        """Records the launches of `work` without running them, and gives what replays them."""

    @abstractmethod
    def seconds(self, work: Work) -> float: ...
