"""A module at given sizes: where everything lies in the one allocation, and the arguments of each launch."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass

from netfold.ir import Dim, dims
from netfold.runtime.addresses import ARENA_BASE, FAULT_BASE, FIRST_INPUT_BASE, WEIGHTS_BASE
from netfold.runtime.arena import plan_arena
from netfold.system.memory import aligned
from netfold.targets.gpu.device import Work
from netfold.targets.gpu.module import FAULT_BYTES, Call, Module, Request

WORD = 8
NARROW_REACH = 1 << 30  # half of what 32 bits hold, which leaves room for a tile's overhang


@dataclass(frozen=True)
class Launch:
    """`offsets` are from the start of the allocation."""

    call: Call
    request: Request
    counts: tuple[int, ...]
    offsets: tuple[int, ...]
    sizes: tuple[int, ...]

    def arguments(self, base: int) -> list[int]:
        return [*(base + offset for offset in self.offsets), *self.sizes]


class Plan:
    """Behind the weights lie the inputs, the table of their addresses, the faults, the outputs, and the arena.

    So one copy takes in the first three, and one brings back the faults and the outputs. The attributes of those names
    count bytes from the end of the weights.
    """

    def __init__(self, module: Module, weight_bytes: int, sizes: Mapping[str, int]) -> None:
        @functools.cache
        def number(size: Dim) -> int:
            return dims.evaluate(size, sizes)

        self.table = sum(aligned(number(each.size) * each.dtype.itemsize) for each in module.inputs)
        self.faults = self.table + aligned(WORD * len(module.table))
        self.output_shapes = [tuple(map(number, output.shape)) for output in module.outputs]
        lengths = (
            aligned(math.prod(shape) * to.dtype.itemsize) for shape, to in zip(self.output_shapes, module.outputs)
        )
        first_output = self.faults + aligned(FAULT_BYTES * max(len(module.checks), 1))
        *self.outputs, self.arena = itertools.accumulate(lengths, initial=first_output)
        self.first_output = first_output
        buffers, self.arena_bytes = plan_arena(module.buffer_lives, list(map(number, module.buffer_sizes)))
        self.entries = [(address.base - FIRST_INPUT_BASE, number(address.offset)) for address in module.table]

        bases = {WEIGHTS_BASE: -weight_bytes, FAULT_BASE: self.faults, ARENA_BASE: self.arena}
        bases.update(enumerate(self.outputs, FIRST_INPUT_BASE + len(module.inputs)))
        words = {address: self.table + WORD * place for place, address in enumerate(module.table)}
        self.launches: list[Launch] = []
        for call in module.calls:
            counts = tuple(map(number, call.counts))
            if call.request.kernel.is_empty(counts):
                continue
            offsets = (
                words[at]
                if at in words
                else bases[at.base] + number(at.offset) + (0 if at.buffer is None else buffers[at.buffer])
                for at in call.addresses
            )
            is_narrow = all(abs(number(size)) < NARROW_REACH for size in call.reach)
            request = call.request if is_narrow else call.request.widened
            placed = tuple(weight_bytes + offset for offset in offsets)
            self.launches.append(Launch(call, request, counts, placed, tuple(map(number, call.sizes))))
            if call.limit is not None and number(call.limit) == 0:
                break  # the check must fail, and not even index 0 is safe to read
        self.work: Work | None = None  # once it has run
        self.replay: Work | None = None  # once it has run twice
