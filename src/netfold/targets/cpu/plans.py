"""A module at given sizes: where its buffers lie, and the table of calls that the scheduler walks."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from netfold import limits
from netfold.ir import Array, Dim, TensorType, dims
from netfold.ir.types import layer_named
from netfold.runtime.addresses import FIRST_INPUT_BASE
from netfold.runtime.arena import Layout, next_layout
from netfold.targets.cpu.module import HEADER, MOST_TASKS, Module

_LEAST_SHARED_WORK = 10_000  # cycles; waking and meeting another core costs about a tenth of this
_LEAST_ARENA_BY_SAMPLE = 1 << 21  # bytes; smaller samples fit in the cache together
_STRETCH_WORK = 200_000_000  # cycles, or about a tenth of a second
_FLOPS_PER_CYCLE = 32  # of a library's step, which states no work


@dataclass(frozen=True)
class Plan:
    """The table holds the module's calls `rounds` times: once, or once for each sample.

    Python sees Ctrl-C only between native calls, so a long table is cut into `stretches`. Each has the address of its
    first record, the number of steps before it, and the number of its own.
    """

    table: Array
    table_address: int
    rounds: int
    arena: Layout
    output_shapes: tuple[tuple[int, ...], ...]
    threads: int
    stretches: tuple[tuple[int, int, int], ...]


class Planner:
    """Text generation meets new sizes at every call, so the table is laid out once, and a plan only fills it in."""

    def __init__(self, module: Module, kernels: Mapping[str, int], outputs: Sequence[TensorType], threads: int) -> None:
        """`kernels` has the address of each function."""
        self.module, self.outputs, self.threads = module, outputs, threads
        code = module.code
        self.layout: Layout | None = None
        self.places: dict[Dim, int] = {}  # of each distinct size or number among the values
        sample_bytes = dict(enumerate(code.batch.sample_bytes if code.batch else (), FIRST_INPUT_BASE))
        cells: list[tuple[Dim, int, Dim]] = []  # a word, the buffer whose offset it gains or -1, and a sample's bytes
        starts = []
        for call in code.calls:
            starts.append(len(cells))
            length = HEADER + 2 * len(call.addresses) + len(call.sizes)
            work = call.flops // _FLOPS_PER_CYCLE if call.work == 0 else call.work
            cells += ((word, -1, 0) for word in (length, kernels[call.function], call.tasks, work))
            for address in call.addresses:
                buffer = -1 if address.buffer is None else address.buffer
                cells += ((address.base, -1, 0), (address.offset, buffer, sample_bytes.get(address.base, 0)))
            cells += ((size, -1, 0) for size in call.sizes)
        self.starts, self.buffers = np.array(starts, np.intp), np.array([cell[1] for cell in cells], np.intp)
        self.words, self.strides = self._placed(cell[0] for cell in cells), self._placed(cell[2] for cell in cells)
        self.buffer_sizes = self._placed(code.buffer_sizes)
        self.numbers = np.array([size if isinstance(size, int) else 0 for size in self.places], np.int64)
        self.symbolic = {size: place for size, place in self.places.items() if not isinstance(size, int)}

    def _placed(self, sizes: Iterable[Dim]) -> Array:
        return np.array([self.places.setdefault(size, len(self.places)) for size in sizes], np.intp)

    def plan(self, sizes: tuple[tuple[str, int], ...]) -> Plan:
        """A batch shares the reading of weights, while single samples keep activations in cache. The larger decides."""
        bound, batch = dict(sizes), self.module.code.batch
        shapes = tuple(tuple([dims.evaluate(size, bound) for size in output.shape]) for output in self.outputs)
        for shape, output in zip(shapes, self.outputs):
            if not limits.tensor_fits(shape, output.dtype.itemsize):
                busiest = max(self.module.code.calls, key=lambda call: dims.evaluate(call.work, bound), default=None)
                layer = layer_named(busiest.origin if busiest else "")
                limits.require_tensor(shape, output.dtype.itemsize, f"for these inputs, an output after {layer}")
        if batch and bound.get(batch.symbol, 0) > 1:
            words, strides, arena, threads, work = self._records(bound | {batch.symbol: 1})
            if arena.total > max(self.module.weights.nbytes, _LEAST_ARENA_BY_SAMPLE):
                table = words + strides * np.arange(bound[batch.symbol])[:, None]
                return Plan(
                    table.ravel(), table.ctypes.data, len(table), arena, shapes, threads, self._cut(table, work)
                )
        table, _, arena, threads, work = self._records(bound)
        return Plan(table, table.ctypes.data, 1, arena, shapes, threads, self._cut(table[None], work))

    def _cut(self, table: Array, work: Array) -> tuple[tuple[int, int, int], ...]:
        """`table` has a row for each round, and `work` an element for each call."""
        address, steps = table.ctypes.data, len(table) * len(work)
        if len(table) * work.sum(dtype=np.float64) <= _STRETCH_WORK:
            return ((address, 0, steps),)
        work = np.tile(work.astype(np.float64), len(table))
        firsts = np.flatnonzero(np.diff((work.cumsum() - work) // _STRETCH_WORK, prepend=-1))
        words = firsts // len(self.starts) * table.shape[1] + self.starts[firsts % len(self.starts)]
        return tuple(zip((address + 8 * words).tolist(), firsts.tolist(), np.diff(firsts, append=steps).tolist()))

    def _require_within_limits(self, bound: dict[str, int]) -> None:
        """A step that reads a broadcast may count far more than any buffer holds."""
        code = self.module.code
        for size, (first, _) in zip(code.buffer_sizes, code.buffer_lives):
            layer = layer_named(code.calls[first].origin)
            limits.TENSOR_BYTES.require(dims.evaluate(size, bound), f"for these inputs, a tensor of {layer}")
        for call in code.calls:
            words = (call.tasks, call.work, *call.sizes, *(address.offset for address in call.addresses))
            largest = max(abs(dims.evaluate(word, bound)) for word in words)
            limits.COUNT.require(largest, f"for these inputs, {layer_named(call.origin)}")

    def _records(self, bound: dict[str, int]) -> tuple[Array, Array, Layout, int, Array]:
        """The table, what each word gains from sample to sample, the arena, the threads that help, each call's work."""
        values = self.numbers.copy()
        evaluated = [dims.evaluate(size, bound) for size in self.symbolic]
        if max(map(abs, evaluated), default=0) > limits.TENSOR_BYTES.most:
            self._require_within_limits(bound)
        values[list(self.symbolic.values())] = evaluated
        layout = self.layout = next_layout(self.module.code.buffer_lives, values[self.buffer_sizes], self.layout)
        limits.TENSOR_BYTES.require(layout.total, "for these inputs, the memory of a run")
        table = values[self.words] + np.append(layout.offsets, 0)[self.buffers]
        tasks, work = table[self.starts + 2], table[self.starts + 3]
        shared = table[self.starts + 3] = (tasks > 1) & (tasks <= MOST_TASKS) & (work >= _LEAST_SHARED_WORK)
        return table, values[self.strides], layout, self.threads if shared.any() else 1, work
