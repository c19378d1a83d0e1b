"""Steps to machine code and loaded weights. Equal kernels are compiled once."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from netfold.codegen.llvm.objects import COMPILER_VERSION, compile_object
from netfold.codegen.machine import Machine
from netfold.ir import Array, dims
from netfold.lowering.views import Buffer
from netfold.runtime import progress
from netfold.runtime.arena import ALIGNMENT, aligned, aligned_bytes
from netfold.runtime.cache.store import Draft, open_cache, remembered
from netfold.targets.cpu.kernels.kernel import Frame, Kernel, generalise
from netfold.targets.cpu.module import ARENA_BASE, FIRST_INPUT_BASE, WEIGHTS_BASE, Address, Call, Code, Module
from netfold.targets.cpu.steps import Step

_LARGEST_COPIED_CONSTANT = 1 << 20  # bytes; a larger one that needs no packing can stay where it is


@dataclass(frozen=True)
class _Request:
    """Compared by its text, which tells 0.0 from -0.0 and 1 from 1.0 where `==` does not."""

    kernel: Kernel
    pointers: int
    sizes: int
    machine: Machine
    fast_math: bool

    @functools.cached_property
    def name(self) -> str:
        return "kernel_" + hashlib.sha256(repr(self).encode()).hexdigest()[:24]

    def __hash__(self) -> int:
        return hash(self.name)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Request) and self.name == other.name

    def source(self) -> str:
        frame = Frame(self.name, self.machine, self.fast_math, self.pointers, self.sizes)
        self.kernel.generate(frame)
        return frame.text.source()


@functools.lru_cache(maxsize=4096)
def _object_code(request: _Request) -> bytes:
    key = (request.name, COMPILER_VERSION)
    return remembered(open_cache(), "kernel", key, lambda: compile_object(request.source(), request.machine.processor))


class _Addresses:
    """The weights are one block in the order of use, so that a kernel which prefetches past its own gets the next."""

    def __init__(self, inputs: int, outputs: int, copies_all: bool) -> None:
        self.inputs, self.outputs, self.copies_all = inputs, outputs, copies_all
        self.starts: dict[Buffer, Address] = {}
        self.lives: dict[Buffer, tuple[int, int]] = {}
        self.tables: list[Array] = []
        self.weight_bytes = 0

    def start(self, buffer: Buffer, step: int) -> Address:
        if buffer not in self.starts:
            self.starts[buffer] = self._assign(buffer)
        if buffer.kind == "arena":
            self.lives[buffer] = (self.lives.get(buffer, (step,))[0], step)
        return self.starts[buffer]

    def _assign(self, buffer: Buffer) -> Address:
        if buffer.kind == "arena":
            return Address(ARENA_BASE, 0, len(self.lives))
        if buffer.kind != "constant":
            return Address(FIRST_INPUT_BASE + buffer.index + self.inputs * (buffer.kind == "output"), 0)
        if not self.copies_all and buffer.array is not None and buffer.array.nbytes > _LARGEST_COPIED_CONSTANT:
            self.tables.append(np.require(buffer.array, requirements=["C", "A"]))
            return Address(FIRST_INPUT_BASE + self.inputs + self.outputs + len(self.tables) - 1, 0)
        offset = self.weight_bytes
        self.weight_bytes += aligned(_bytes_of(buffer))
        return Address(WEIGHTS_BASE, offset)

    def load_weights(self, draft: Draft | None) -> Array:
        """In the draft's file if it has room, and otherwise in memory."""
        stored = draft.store(self._pieces(), self.weight_bytes + ALIGNMENT) if draft else None
        if stored is not None:
            return stored
        weights = aligned_bytes(self.weight_bytes)
        for buffer, start in self.starts.items():
            if start.base == WEIGHTS_BASE:
                _fill(weights[dims.evaluate(start.offset, {}) :], buffer)
        return weights

    def _pieces(self) -> Iterator[Array]:
        """The block, a buffer at a time, and a spare cache line. Each piece is overwritten by the next."""
        buffers = [buffer for buffer, start in self.starts.items() if start.base == WEIGHTS_BASE]
        scratch = aligned_bytes(aligned(max(map(_bytes_of, buffers), default=0)))
        for done, buffer in enumerate(buffers):
            progress.report("Packing weights", done, len(buffers))
            piece = scratch[: aligned(_bytes_of(buffer))]
            piece.fill(0)
            _fill(piece, buffer)
            yield piece
        yield aligned_bytes(ALIGNMENT)


def _bytes_of(buffer: Buffer) -> int:
    return dims.evaluate(buffer.size, {}) * buffer.dtype.itemsize


def _fill(zeroed: Array, buffer: Buffer) -> None:
    target = zeroed[: _bytes_of(buffer)].view(buffer.dtype)
    if buffer.pack:
        buffer.pack(target)
    elif buffer.array is not None:
        target.reshape(buffer.array.shape)[...] = buffer.array


def compile_steps(
    steps: Sequence[Step], inputs: int, outputs: int, machine: Machine, fast_math: bool, draft: Draft | None = None
) -> Module:
    """With a draft, every constant becomes part of its data."""
    addresses, calls = _Addresses(inputs, outputs, copies_all=draft is not None), []
    requests: dict[str, _Request] = {}
    for index, step in enumerate(steps):
        general, sizes = generalise(step.kernel)
        request = _Request(general, len(step.views), len(sizes), machine, fast_math)
        requests[request.name] = request
        starts = [(addresses.start(view.buffer, index), view.offset * view.dtype.itemsize) for view in step.views]
        pointers = tuple(Address(start.base, start.offset + offset, start.buffer) for start, offset in starts)
        tasks = dims.product(step.kernel.tasks)
        calls.append(Call(request.name, tasks, step.kernel.work, pointers, sizes, step.label, step.origin, step.flops))
    buffer_sizes = tuple(buffer.size * buffer.dtype.itemsize for buffer in addresses.lives)
    objects: dict[str, bytes] = {}
    for name, request in requests.items():
        progress.report("Compiling kernels", len(objects), len(requests))
        objects[name] = _object_code(request)
    # bfloat16's denormals are float32's, so a flush would spoil its conversions to and from float64.
    flushes = fast_math and not any(view.dtype.name == "bfloat16" for step in steps for view in step.views)
    code = Code(objects, tuple(calls), buffer_sizes, tuple(addresses.lives.values()), flushes)
    return Module(code, addresses.load_weights(draft), tuple(addresses.tables))
