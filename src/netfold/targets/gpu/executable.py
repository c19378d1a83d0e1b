"""Runs a module: one copy in, one replayed graph, one copy out."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from netfold.errors import InputError
from netfold.ir import Array, Value, dims
from netfold.runtime.executable import Profile, StepInfo
from netfold.system.memory import ALIGNMENT, aligned
from netfold.targets.gpu.device import Device, Feed, Resident, Work
from netfold.targets.gpu.module import Module
from netfold.targets.gpu.plans import Plan
from netfold.targets.gpu.tuning import Tuner

MOST_PLANS = 32


def _in_turn(works: Sequence[Work]) -> None:
    for work in works:
        work()


class DeviceExecutable:
    def __init__(self, module: Module, weights: Array, device: Device, fast_math: bool) -> None:
        self.module, self.device_name, self._device = module, device.name, device
        self._tuner, self._weight_bytes = Tuner(device, fast_math), len(weights)
        self._plans: dict[tuple[tuple[str, int], ...], Plan] = {}  # the least recently used first
        self._staging: Array = np.empty(0, np.uint8)  # mirrors what lies between the weights and the arena
        is_fixed = module.is_fixed and all(
            dims.static(port.shape) is not None for port in module.inputs + module.outputs
        )
        plan = Plan(module, len(weights), {}) if is_fixed else None
        with device.exclusive():
            self._memory = device.allocate(len(weights) + (plan.arena + plan.arena_bytes if plan else ALIGNMENT))
            device.copy(self._memory.cells[: len(weights)], weights)
            device.wait()
            self._tuner.load(plan.launches if plan else ())

    def take(self, feed: Any, value: Value) -> Feed:
        return self._device.take(feed, value)

    def _plan(self, sizes: Mapping[str, int]) -> Plan:
        key = tuple(sizes.items())
        plan = self._plans.pop(key, None)
        if plan is None:
            plan = Plan(self.module, self._weight_bytes, sizes)
            self._tuner.load(plan.launches)
            self._make_room(plan)
            if len(self._plans) >= MOST_PLANS:
                del self._plans[next(iter(self._plans))]
        self._plans[key] = plan
        return plan

    def _make_room(self, plan: Plan) -> None:
        """Memory only grows, by half at least. A captured graph holds addresses, so a move ends every plan."""
        device, weights = self._device, self._weight_bytes
        needed, room = plan.arena + plan.arena_bytes, len(self._memory.cells) - weights
        if needed > room:
            self._plans.clear()
            larger = device.allocate(weights + max(needed, room + room // 2))
            device.copy(larger.cells[:weights], self._memory.cells[:weights])
            self._memory = larger
        if plan.arena > len(self._staging):
            self._staging = device.staging(max(plan.arena, len(self._staging) * 3 // 2))

    def _send(self, plan: Plan, feeds: Sequence[Feed]) -> None:
        """Arrays are packed downwards from the table, so that tensors on the device leave no gaps to copy."""
        staging, start, bases = self._staging, plan.table, []
        for feed in feeds:
            if isinstance(feed, Resident):
                bases.append(feed.address)
            else:
                start -= aligned(feed.nbytes)
                staging[start : start + feed.nbytes] = feed.reshape(-1).view(np.uint8)
                bases.append(self._memory.address + self._weight_bytes + start)
        table = staging[plan.table : plan.faults].view(np.int64)
        table[: len(plan.entries)] = [bases[index] + offset for index, offset in plan.entries]
        staging[plan.faults : plan.first_output] = 0
        self._device.copy(self._cells(start, plan.first_output), staging[start : plan.first_output])

    def _cells(self, start: int, stop: int) -> Any:
        return self._memory.cells[self._weight_bytes + start : self._weight_bytes + stop]

    def _receive(self, plan: Plan, sizes: Mapping[str, int]) -> list[Array]:
        staging = self._staging
        self._device.copy(staging[plan.faults : plan.arena], self._cells(plan.faults, plan.arena))
        self._device.wait()
        faults = staging[plan.faults : plan.first_output].view(np.int64).reshape(-1, 2).tolist()
        for check, (failed, index) in zip(self.module.checks, faults):
            if failed and check.limit is not None:
                size = dims.evaluate(check.limit, sizes)
                raise InputError(
                    f"the index {index} is out of range for an axis of size {size} in layer {check.origin!r}"
                )
        outputs = zip(plan.output_shapes, self.module.outputs, plan.outputs)
        return [np.ndarray(shape, output.dtype, staging, start).copy() for shape, output, start in outputs]

    def _launch(self, plan: Plan) -> None:
        """A plan is captured when it comes back, since a decoder meets most sizes only once."""
        if plan.work is None:
            works = []
            for launch in plan.launches:
                works.append(self._tuner.bind(launch, self._memory.address))
                works[-1]()
            plan.work = functools.partial(_in_turn, works)
        elif plan.launches:
            plan.replay = plan.replay or self._device.capture(plan.work)
            plan.replay()

    def run(self, arrays: Sequence[Feed], sizes: Mapping[str, int]) -> list[Array]:
        with self._device.exclusive(any(isinstance(feed, Resident) for feed in arrays)):
            plan = self._plan(sizes)
            self._send(plan, arrays)
            self._launch(plan)
            return self._receive(plan, sizes)

    def profile(self, arrays: Sequence[Feed], sizes: Mapping[str, int]) -> Profile:
        with self._device.exclusive(after_caller=True):
            plan, timings = self._plan(sizes), []
            self._send(plan, arrays)
            for launch in plan.launches:
                step = StepInfo(launch.call.label, launch.call.origin, dims.evaluate(launch.call.flops, sizes), True)
                timings.append((step, self._tuner.seconds(self._tuner.bind(launch, self._memory.address))))
            return Profile(self._receive(plan, sizes), timings, plan.arena_bytes)
