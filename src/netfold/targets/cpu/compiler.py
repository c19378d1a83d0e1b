"""Steps to machine code and loaded weights. Equal kernels are compiled once."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from netfold.codegen.llvm.objects import Library, compile_object
from netfold.codegen.machine import Machine
from netfold.ir import Array, Dim, Shape, dims
from netfold.lowering.views import Buffer
from netfold.runtime.arena import aligned, aligned_bytes
from netfold.targets.cpu.kernels.kernel import Frame, Kernel, generalise
from netfold.targets.cpu.steps import Step

_LARGEST_COPIED_CONSTANT = 1 << 20  # bytes; a larger one that needs no packing stays where it is

# What a pointer is relative to. The inputs follow, then the outputs, then the constants that stay where they are.
FAULT_BASE, ARENA_BASE, WEIGHTS_BASE, FIRST_INPUT_BASE = range(4)


@dataclass(frozen=True)
class Address:
    """`offset` bytes from a base, or from the arena's buffer number `buffer`."""

    base: int
    offset: Dim
    buffer: int | None = None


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
class Module:
    """A compiled graph for all sizes. Each arena buffer has a size in bytes and a first and a last step."""

    library: Library
    calls: tuple[Call, ...]
    buffer_sizes: Shape
    buffer_lives: tuple[tuple[int, int], ...]
    weights: Array
    tables: tuple[Array, ...]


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
    return compile_object(request.source(), request.machine.processor)


class _Addresses:
    def __init__(self, inputs: int, outputs: int) -> None:
        self.inputs, self.outputs = inputs, outputs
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
        if buffer.array is not None and buffer.array.nbytes > _LARGEST_COPIED_CONSTANT:
            self.tables.append(np.require(buffer.array, requirements=["C", "A"]))
            return Address(FIRST_INPUT_BASE + self.inputs + self.outputs + len(self.tables) - 1, 0)
        offset = self.weight_bytes
        self.weight_bytes += aligned(dims.evaluate(buffer.size, {}) * buffer.dtype.itemsize)
        return Address(WEIGHTS_BASE, offset)

    def load_weights(self) -> Array:
        """One block in the order of use, so that a kernel which prefetches past its own weights gets the next ones."""
        weights = aligned_bytes(self.weight_bytes)
        for buffer, start in self.starts.items():
            if start.base == WEIGHTS_BASE:
                first, size = (dims.evaluate(size, {}) for size in (start.offset, buffer.size))
                target = weights[first : first + size * buffer.dtype.itemsize].view(buffer.dtype)
                if buffer.pack:
                    buffer.pack(target)
                elif buffer.array is not None:
                    target.reshape(buffer.array.shape)[...] = buffer.array
        return weights


def compile_steps(steps: Sequence[Step], inputs: int, outputs: int, machine: Machine, fast_math: bool) -> Module:
    addresses, calls = _Addresses(inputs, outputs), []
    objects: dict[str, bytes] = {}
    for index, step in enumerate(steps):
        general, sizes = generalise(step.kernel)
        request = _Request(general, len(step.views), len(sizes), machine, fast_math)
        objects[request.name] = _object_code(request)
        starts = [(addresses.start(view.buffer, index), view.offset * view.dtype.itemsize) for view in step.views]
        pointers = tuple(Address(start.base, start.offset + offset, start.buffer) for start, offset in starts)
        tasks = dims.product(step.kernel.tasks)
        calls.append(Call(request.name, tasks, step.kernel.work, pointers, sizes, step.label, step.origin, step.flops))
    buffer_sizes = tuple(buffer.size * buffer.dtype.itemsize for buffer in addresses.lives)
    lives = tuple(addresses.lives.values())
    return Module(
        Library(objects), tuple(calls), buffer_sizes, lives, addresses.load_weights(), tuple(addresses.tables)
    )
