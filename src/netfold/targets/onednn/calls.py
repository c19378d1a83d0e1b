"""The kernel that executes primitives, so that they are steps in the same table as generated kernels.

It reads a record of int64 words: the engine, the addresses of `_FUNCTIONS` and the number of executions; then for each
execution its primitive and the number of its arguments; and for each of those the four fields of `Argument`.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from netfold.codegen.memory import Pointer
from netfold.codegen.numbers import Index
from netfold.ir import Array, Dim
from netfold.ir.dtypes import INT32, INT64
from netfold.targets.cpu.kernels.kernel import Frame, Serial
from netfold.targets.onednn.library import Handle, Library

ABSOLUTE = -1
IN_ORDER = 1
MOST_POST_OPS = 16

_MOST_ARGUMENTS = MOST_POST_OPS + 5
_FUNCTIONS = ("stream_create", "stream_destroy", "memory_create", "memory_destroy", "primitive_execute")


class Argument(NamedTuple):
    """`offset` bytes from the step's pointer number `slot`, or an `ABSOLUTE` address."""

    role: int
    memory: Handle
    slot: int
    offset: int


class Execution(NamedTuple):
    primitive: Handle
    arguments: tuple[Argument, ...]


def record_of(library: Library, executions: Sequence[Execution]) -> Array:
    words = [library.engine.value, *(library.address(f"dnnl_{name}") for name in _FUNCTIONS), len(executions)]
    for primitive, arguments in executions:
        words += (primitive.value, len(arguments))
        for role, memory, slot, offset in arguments:
            words += (role, memory.value, slot, offset)
    return np.array(words, np.int64)


@dataclass(frozen=True)
class PrimitiveCall(Serial):
    """`record` is a size that each plan binds to an address. Streams and memories last one call, so runs share none."""

    record: Dim

    def generate(self, frame: Frame) -> None:
        f, record = frame, Pointer.at(frame.number(frame.size(self.record)), INT64)
        engine, status = record.load(), f.variable(0)

        def call(name: str, *arguments: Index) -> None:
            """Nothing but freeing follows a failure."""
            with f.when(name.endswith("destroy") or status.get().equal(0)):
                given = f.call_address((record + 1 + _FUNCTIONS.index(name)).load(), *arguments)
                status.set(status.get() | given.to(INT32).to(INT64))

        pointers = f.stack(INT64, 1 + len(f.addresses)) + 1
        for slot, address in enumerate([f.number(0), *f.addresses], ABSOLUTE):
            (pointers + slot).store(address)
        stream, pairs = f.stack(INT64, 1), f.stack(INT64, 2 * _MOST_ARGUMENTS)
        stream.store(0)
        call("stream_create", stream.address, engine, IN_ORDER)
        cursor = f.variable((record + 2 + len(_FUNCTIONS)).address)
        with f.loop(0, (record + 1 + len(_FUNCTIONS)).load()):
            execution = Pointer.at(cursor.get(), INT64)
            count = (execution + 1).load()
            with f.loop(0, count) as index:
                role, memory, place, offset = ((execution + 2 + 4 * index + field).load() for field in range(4))
                pair = pairs + 2 * index
                pair.store(role)
                (pair + 1).store(0)
                call("memory_create", (pair + 1).address, memory, engine, (pointers + place).load() + offset)
            call("primitive_execute", execution.load(), stream.load(), count, pairs.address)
            with f.loop(0, count) as index:
                made = (pairs + 2 * index + 1).load()
                with f.when(made.unequal(0)):
                    call("memory_destroy", made)
            cursor.set((execution + 2 + 4 * count).address)
        call("stream_destroy", stream.load())
        with f.when(status.get().unequal(0)):
            f.fail(status.get())
