"""Runs a compiled module: a plan for each set of sizes, and one native call for each run that is not long."""

from __future__ import annotations

import ctypes
import functools
import time
from collections.abc import Mapping, Sequence

import numpy as np

from netfold.codegen.llvm.objects import Library
from netfold.errors import InputError, NetfoldError
from netfold.ir import Array, TensorType, dims
from netfold.runtime.addresses import ARENA_BASE, FAULT_BASE, FIRST_INPUT_BASE, WEIGHTS_BASE
from netfold.runtime.executable import BufferInfo, Profile, StepInfo
from netfold.system.memory import aligned_bytes
from netfold.targets.cpu.module import Module
from netfold.targets.cpu.plans import Plan, Planner
from netfold.targets.cpu.threads import Runner, scheduler

_MOST_PLANS = 64
_MOST_SPARE_BYTES = 1 << 28


def _address(array: Array) -> int:
    """`array.ctypes.data` at a tenth of the cost: in NumPy's C interface that pointer follows the object's header."""
    return ctypes.c_ssize_t.from_address(id(array) + object.__basicsize__).value


class Workspace:
    """What one run has to itself. The arena only grows."""

    def __init__(self, module: Module, arrays: int) -> None:
        self.fault = (ctypes.c_int64 * 3)()
        self.bases = (ctypes.c_int64 * (FIRST_INPUT_BASE + arrays + len(module.tables)))()
        self.bases[FAULT_BASE], self.bases[WEIGHTS_BASE] = ctypes.addressof(self.fault), module.weights.ctypes.data
        self.bases[FIRST_INPUT_BASE + arrays :] = [table.ctypes.data for table in module.tables]
        self.address = ctypes.addressof(self.bases)
        self.arena: Array = np.empty(0, np.uint8)

    def prepare(self, arena_bytes: int, arrays: Sequence[Array]) -> None:
        if arena_bytes > len(self.arena):
            # Pages cost nothing until they are touched, and room to grow spares touching them all again.
            self.arena = aligned_bytes(min(4 * arena_bytes, arena_bytes + _MOST_SPARE_BYTES))
            self.bases[ARENA_BASE] = self.arena.ctypes.data
        self.bases[FIRST_INPUT_BASE : FIRST_INPUT_BASE + len(arrays)] = [_address(array) for array in arrays]


class NativeExecutable:
    def __init__(
        self, module: Module, outputs: Sequence[TensorType], threads: int, runner: Runner | None = None
    ) -> None:
        self.module, self.outputs, self._scheduler = module, tuple(outputs), runner or scheduler()
        self._calls = module.code.calls
        self._library = Library(module.code.objects)
        self.kernel_addresses = self._library.addresses
        self._planner = Planner(module, self.kernel_addresses, outputs, threads)
        self._plan = functools.lru_cache(_MOST_PLANS)(self._planner.plan)
        self._idle: list[Workspace] = []

    def plan(self, sizes: tuple[tuple[str, int], ...]) -> Plan:
        return self._plan(sizes)

    def _begin(self, arrays: Sequence[Array], sizes: Mapping[str, int]) -> tuple[Plan, Workspace, list[Array]]:
        plan = self.plan(tuple(sizes.items()))
        results = [np.empty(shape, output.dtype) for shape, output in zip(plan.output_shapes, self.outputs)]
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = Workspace(self.module, len(arrays) + len(results))
        workspace.prepare(plan.arena.total, [*arrays, *results])
        return plan, workspace, results

    def _fault(self, workspace: Workspace, step: int) -> NetfoldError:
        _, index, size = workspace.fault
        origin = self._calls[step % len(self._calls)].origin
        return InputError(f"the index {index} is out of range for an axis of size {size} in layer {origin!r}")

    def run(self, arrays: Sequence[Array], sizes: Mapping[str, int]) -> list[Array]:
        plan, workspace, results = self._begin(arrays, sizes)
        try:
            for address, before, steps in plan.stretches:
                finished = self._scheduler.run(address, steps, workspace.address, plan.threads)
                if finished < steps:
                    raise self._fault(workspace, before + finished)
        finally:
            self._idle.append(workspace)
        return results

    def profile(self, arrays: Sequence[Array], sizes: Mapping[str, int]) -> Profile:
        plan, workspace, results = self._begin(arrays, sizes)
        timings, word = [], 0
        for index, call in enumerate(self._calls * plan.rounds):
            step = StepInfo(call.label, call.origin, dims.evaluate(call.flops, sizes) // plan.rounds, native=True)
            start = time.perf_counter()
            finished = self._scheduler.run(plan.table_address + 8 * word, 1, workspace.address, plan.threads)
            timings.append((step, time.perf_counter() - start))
            if not finished:
                raise self._fault(workspace, index)
            word += int(plan.table[word])
        self._idle.append(workspace)
        places = zip(plan.arena.offsets.tolist(), plan.arena.capacities.tolist(), self.module.code.buffer_lives)
        once = [BufferInfo(offset, size, *life) for offset, size, life in places]
        buffers = (buffer.moved(0, turn * len(self._calls)) for turn in range(plan.rounds) for buffer in once)
        return Profile(results, timings, plan.arena.total, tuple(buffers))
