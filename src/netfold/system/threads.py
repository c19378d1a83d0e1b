"""The system's threads, as generated code calls them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

MONITOR_WORDS, ATTRIBUTE_WORDS = 32, 16
_CONDITION = 128  # bytes from the start of a monitor
_STACK_BYTES = 8 << 20  # a pipeline keeps its bands there, and some C libraries give a thread only 128 kB


@dataclass(frozen=True)
class Threads:
    """`call(name, *arguments)` emits a call of a C function. A monitor is the address of a mutex and a condition."""

    call: Callable[..., Any]

    @contextmanager
    def starting(self, attributes: Any) -> Iterator[Callable[[Any, Any, Any], Any]]:
        """Gives `start(address for the handle, function, argument)`, whose result is 0 if the thread has started."""
        self.call("pthread_attr_init", attributes)
        self.call("pthread_attr_setstacksize", attributes, _STACK_BYTES)
        yield lambda handle, function, argument: self.call("pthread_create", handle, attributes, function, argument)
        self.call("pthread_attr_destroy", attributes)

    def detach(self, handle: Any) -> None:
        self.call("pthread_detach", handle)

    def join(self, handle: Any) -> None:
        self.call("pthread_join", handle, 0)

    def give_way(self) -> None:
        self.call("sched_yield")

    def create(self, monitor: Any) -> None:
        self.call("pthread_mutex_init", monitor, 0)
        self.call("pthread_cond_init", monitor + _CONDITION, 0)

    def destroy(self, monitor: Any) -> None:
        self.call("pthread_cond_destroy", monitor + _CONDITION)
        self.call("pthread_mutex_destroy", monitor)

    @contextmanager
    def holding(self, monitor: Any) -> Iterator[None]:
        self.call("pthread_mutex_lock", monitor)
        yield
        self.call("pthread_mutex_unlock", monitor)

    def wait(self, monitor: Any) -> None:
        self.call("pthread_cond_wait", monitor + _CONDITION, monitor)

    def wake_all(self, monitor: Any) -> None:
        with self.holding(monitor):
            self.call("pthread_cond_broadcast", monitor + _CONDITION)
