"""A compiled graph, as the compiler hands it to the runner and to the cache."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from netfold.ir import Array, Dim, Shape
from netfold.runtime.addresses import Address

# A step table is a run of int64 records: [record length, kernel address, tasks, may be shared, *kernel arguments].
HEADER = 4
MOST_TASKS = 2**31 - 1

# The scheduler's functions. No name of a C function has a dot, so a library's own never clash with them.
WORKER, START, STOP, RUN = "scheduler.worker", "scheduler.start", "scheduler.stop", "scheduler.run"


@dataclass(frozen=True)
class Call:
    function: str
    tasks: Dim
    work: Dim
    addresses: tuple[Address, ...]
    sizes: Shape
    label: str
    origin: str
    flops: Dim


@dataclass(frozen=True)
class Batch:
    """A symbol whose samples never meet, and for each input and then each output, the bytes of one sample or 0."""

    symbol: str
    sample_bytes: Shape


@dataclass(frozen=True)
class Code:
    """For all sizes. Each arena buffer has a size in bytes and a first and a last step."""

    objects: Mapping[str, bytes]
    calls: tuple[Call, ...]
    buffer_sizes: Shape
    buffer_lives: tuple[tuple[int, int], ...]
    batch: Batch | None = None


@dataclass(frozen=True)
class Module:
    code: Code
    weights: Array
    tables: tuple[Array, ...] = ()
