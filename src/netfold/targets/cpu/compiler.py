"""Steps to machine code and loaded weights. Equal kernels are compiled once."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from netfold.codegen.llvm.objects import COMPILER_VERSION, compile_object
from netfold.codegen.llvm.text import FunctionText
from netfold.codegen.machine import Machine
from netfold.ir import Array, dims
from netfold.lowering.views import Buffer
from netfold.runtime import progress
from netfold.runtime.arena import ALIGNMENT, aligned, aligned_bytes
from netfold.runtime.cache.store import Draft, open_cache, remembered
from netfold.targets.cpu.kernels.kernel import Frame, Kernel, generalise
from netfold.targets.cpu.module import ARENA_BASE, FIRST_INPUT_BASE, WEIGHTS_BASE, Address, Call, Code, Module
from netfold.targets.cpu.steps import StepList

_LARGEST_COPIED_CONSTANT = 1 << 20  # bytes; a larger one that needs no packing can stay where it is


@dataclass(frozen=True)
class KernelRequest:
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
        return isinstance(other, KernelRequest) and self.name == other.name

    def text(self) -> FunctionText:
        frame = Frame(self.name, self.machine, self.fast_math, self.pointers, self.sizes)
        self.kernel.generate(frame)
        return frame.text


@functools.lru_cache(maxsize=4096)
def _object_code(request: KernelRequest) -> bytes:
    def code() -> bytes:
        return compile_object(request.text().source(), request.machine.processor)

    key = (request.name, COMPILER_VERSION)
    return remembered(open_cache(), "kernel", key, code)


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


def compile_steps(steps: StepList, inputs: int, outputs: int, draft: Draft | None = None) -> Module:
    """With a draft, every constant becomes part of its data."""
    addresses = _Addresses(inputs, outputs, copies_all=draft is not None)
    code, requests = _calls(steps, addresses)
    objects: dict[str, bytes] = {}
    for request in requests:
        progress.report("Compiling kernels", len(objects), len(requests))
        objects[request.name] = _object_code(request)
    return Module(replace(code, objects=objects), addresses.load_weights(draft), tuple(addresses.tables))


def generate_steps(steps: StepList, inputs: int, outputs: int) -> tuple[Module, list[FunctionText]]:
    """A module without objects, whose weights hold every constant, and the functions that it calls."""
    addresses = _Addresses(inputs, outputs, copies_all=True)
    code, requests = _calls(steps, addresses)
    return Module(code, addresses.load_weights(None)), [request.text() for request in requests]


def _calls(step_list: StepList, addresses: _Addresses) -> tuple[Code, list[KernelRequest]]:
    steps, machine, fast_math, calls = step_list.steps, step_list.machine, step_list.options.fast_math, []
    requests: dict[str, KernelRequest] = {}
    for index, step in enumerate(steps):
        general, sizes = generalise(step.kernel)
        request = KernelRequest(general, len(step.views), len(sizes), machine, fast_math)
        requests[request.name] = request
        starts = [(addresses.start(view.buffer, index), view.offset * view.dtype.itemsize) for view in step.views]
        pointers = tuple(Address(start.base, start.offset + offset, start.buffer) for start, offset in starts)
        tasks = dims.product(step.kernel.tasks)
        calls.append(Call(request.name, tasks, step.kernel.work, pointers, sizes, step.label, step.origin, step.flops))
    buffer_sizes = tuple(buffer.size * buffer.dtype.itemsize for buffer in addresses.lives)
    # bfloat16's denormals are float32's, so a flush would spoil its conversions to and from float64.
    flushes = fast_math and not any(view.dtype.name == "bfloat16" for step in steps for view in step.views)
    return Code({}, tuple(calls), buffer_sizes, tuple(addresses.lives.values()), flushes), list(requests.values())
