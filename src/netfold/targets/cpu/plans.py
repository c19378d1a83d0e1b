"""A module at given sizes: where its buffers lie, and the table of calls that the scheduler walks."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from netfold.codegen.llvm.objects import Library
from netfold.ir import Array, Dim, TensorType, dims
from netfold.runtime.arena import plan_arena
from netfold.targets.cpu.module import FIRST_INPUT_BASE, HEADER, MOST_TASKS, Module

_LEAST_SHARED_WORK = 10_000  # cycles; waking and meeting another core costs about a tenth of this
_LEAST_ARENA_BY_SAMPLE = 1 << 21  # bytes; smaller samples fit in the cache together


@dataclass(frozen=True)
class Plan:
    """The table holds the module's calls `rounds` times: once, or once for each sample."""

    table: Array
    table_address: int
    rounds: int
    arena_bytes: int
    output_shapes: tuple[tuple[int, ...], ...]
    threads: int


def make_plan(
    module: Module, library: Library, outputs: Sequence[TensorType], threads: int, sizes: tuple[tuple[str, int], ...]
) -> Plan:
    """A batch shares the reading of weights, while single samples keep activations in cache. The larger decides."""
    bound, batch = dict(sizes), module.code.batch
    shapes = tuple(tuple(dims.evaluate(size, bound) for size in output.shape) for output in outputs)
    if batch and bound.get(batch.symbol, 0) > 1:
        words, strides, arena_bytes, shared = _records(module, library, bound | {batch.symbol: 1})
        if arena_bytes > max(module.weights.nbytes, _LEAST_ARENA_BY_SAMPLE):
            table = words + strides * np.arange(bound[batch.symbol])[:, None]
            return Plan(table.ravel(), table.ctypes.data, len(table), arena_bytes, shapes, threads if shared else 1)
    table, _, arena_bytes, shared = _records(module, library, bound)
    return Plan(table, table.ctypes.data, 1, arena_bytes, shapes, threads if shared else 1)


def _records(module: Module, library: Library, bound: dict[str, int]) -> tuple[Array, Array, int, bool]:
    """The table, what each word of it gains from sample to sample, the arena's bytes, and whether threads help."""

    @functools.cache
    def value(size: Dim) -> int:
        return dims.evaluate(size, bound)

    code = module.code
    sample_bytes = dict(enumerate(code.batch.sample_bytes if code.batch else (), FIRST_INPUT_BASE))
    offsets, arena_bytes = plan_arena(code.buffer_lives, [value(size) for size in code.buffer_sizes])
    words: list[int] = []
    moving: dict[int, int] = {}
    any_shared = False
    for call in code.calls:
        tasks = value(call.tasks)
        shared = 1 < tasks <= MOST_TASKS and value(call.work) >= _LEAST_SHARED_WORK
        any_shared |= shared
        words += [HEADER + 2 * len(call.addresses) + len(call.sizes), library.addresses[call.function], tasks, shared]
        for address in call.addresses:
            words += [address.base, value(address.offset) + (0 if address.buffer is None else offsets[address.buffer])]
            if address.base in sample_bytes:
                moving[len(words) - 1] = value(sample_bytes[address.base])
        words += map(value, call.sizes)
    strides = np.zeros(len(words), np.int64)
    strides[list(moving)] = list(moving.values())
    return np.array(words, np.int64), strides, arena_bytes, any_shared
