"""Runs the `cpu` target's kernels with each buffer in a mapping of its own, against pages that cannot be touched.

A run is made twice, with every buffer ending at its guard and with every buffer starting at it. Inputs and weights
are read-only. The other buffers start out with different rubbish each time, so a result that depends on memory which
no kernel wrote differs from that of the ordinary run. A stray access kills the process.
"""

from __future__ import annotations

import ctypes
import mmap
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from unittest import mock

import numpy as np

from netfold.errors import InputError
from netfold.ir import Array, Graph, dims, dtypes
from netfold.lowering.views import Buffer, View
from netfold.runtime.addresses import ARENA_BASE, FAULT_BASE, FIRST_INPUT_BASE, WEIGHTS_BASE, Address
from netfold.runtime.cache.store import PendingEntry
from netfold.runtime.executable import Profile
from netfold.targets.cpu import pipeline
from netfold.targets.cpu.executable import NativeExecutable
from netfold.targets.cpu.module import HEADER
from netfold.targets.cpu.plans import Planner
from netfold.targets.cpu.steps import CpuSteps
from netfold.targets.cpu.threads import scheduler

_GUARD_BYTES = 1 << 24  # wide, so that an access which is off by a whole row or plane lands in it too
_RUBBISH = {"end": 0xFF, "start": 0x7B}  # NaN and -1; a huge float or index, which a maximum would not hide

_protect = ctypes.CDLL(None).mprotect
_protect.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)


class Fenced:
    """Bytes whose `side` is flush against a guard. Given as an array they are read-only, and as a count rubbish."""

    def __init__(self, content: Array | int, side: str) -> None:
        size = content if isinstance(content, int) else content.nbytes
        room = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
        whole = np.frombuffer(mmap.mmap(-1, room + 2 * _GUARD_BYTES, mmap.MAP_PRIVATE), np.uint8)
        first = _GUARD_BYTES + (room - size) * (side == "end")
        self.bytes, self.address = whole[first : first + size], whole.ctypes.data + first
        whole[_GUARD_BYTES : _GUARD_BYTES + room] = _RUBBISH[side]
        if not isinstance(content, int):
            self.bytes[:] = _bytes_of(content)
        access = mmap.PROT_READ | mmap.PROT_WRITE * isinstance(content, int)
        if _protect(whole.ctypes.data, len(whole), 0) or _protect(whole.ctypes.data + _GUARD_BYTES, room, access):
            raise MemoryError("the system refused to protect a mapping")


def _bytes_of(array: Array) -> Array:
    return array.reshape(-1).view(np.uint8)


def hostile(array: Array, random: np.random.Generator) -> Array:
    """With a few elements or many replaced by those that are worst as an index, or as a position to make one from."""
    if array.dtype.kind in "iu":
        low, high = dtypes.lowest(array.dtype), dtypes.highest(array.dtype)
        edges = [
            low,
            high,
            -1,
            2**31,
            2**32,
            -(2**32),
            2**61,
            int(array.max(initial=0)) + 1,
            *random.integers(-99, 99, 8),
        ]
        worst = np.array([edge for edge in map(int, edges) if low <= edge <= high], array.dtype)
    elif array.dtype.kind == "f":
        with np.errstate(over="ignore"):
            worst = np.array([np.nan, np.inf, -np.inf, 3e38, -3e38, 2**31, -(2**63), 1e4, -1e4]).astype(array.dtype)
    else:
        return array
    chosen = random.random(array.shape) < random.choice([0, 1 / max(array.size, 1), 0.5])
    return np.array(np.where(chosen, random.choice(worst, array.shape), array), order="C")


class GuardedExecutable:
    """Gives what `native` gives, after guarded runs on the same arrays and on hostile ones have agreed with it."""

    def __init__(self, native: NativeExecutable, steps: CpuSteps, announce: Callable[[str], None]) -> None:
        self.native, self.steps, self.announce = native, steps, announce
        self.random = np.random.default_rng(0)

    def run(self, arrays: Sequence[Array], sizes: Mapping[str, int]) -> list[Array]:
        self._check(arrays, sizes, "")
        self._check([hostile(array, self.random) for array in arrays], sizes, ", on hostile values")
        return self.native.run(arrays, sizes)

    def profile(self, arrays: Sequence[Array], sizes: Mapping[str, int]) -> Profile:
        return self.native.profile(arrays, sizes)

    def _check(self, arrays: Sequence[Array], sizes: Mapping[str, int], remark: str) -> None:
        found = [self._guarded(arrays, sizes, side, remark) for side in _RUBBISH]
        self.announce(f"the ordinary run{remark}")
        try:
            expected = [_bytes_of(result).tobytes() for result in self.native.run(arrays, sizes)]
        except InputError:
            expected = None
        if any(results != expected for results in found):
            kernels = ", ".join(dict.fromkeys(call.label for call in self.native.module.code.calls))
            raise AssertionError(f"the results depend on where the buffers lie or on what they held: {kernels}")

    def _guarded(self, arrays: Sequence[Array], sizes: Mapping[str, int], side: str, remark: str) -> list[bytes] | None:
        """The bytes of each output, or None if a kernel refused an index. The product's own plan is moved."""
        module, threads = self.native.module, self.steps.options.threads
        planner = Planner(module, self.native.kernel_addresses, self.native.outputs, threads)
        plan = planner.plan(tuple(sizes.items()))
        assert planner.layout is not None
        layout, table = planner.layout, plan.table.reshape(plan.rounds, -1).copy()
        results = [
            Fenced(dims.evaluate(dims.product(output.shape), sizes) * output.dtype.itemsize, side)
            for output in self.native.outputs
        ]
        by_base = [*(Fenced(array, side) for array in arrays), *results]
        by_base += [Fenced(array, side) for array in module.tables]
        carved: dict[Buffer, Fenced] = {}

        def shift(view: View, address: Address) -> int:
            """From the offset in the plan to the address in the buffer's own mapping."""
            content: Array | int
            if address.buffer is not None:
                start, content = int(layout.offsets[address.buffer]), int(layout.sizes[address.buffer])
            elif address.base == WEIGHTS_BASE:
                start = dims.evaluate(address.offset - view.offset * view.dtype.itemsize, sizes)
                content = module.weights[start:][: dims.evaluate(view.buffer.size, {}) * view.buffer.dtype.itemsize]
            else:
                return by_base[address.base - FIRST_INPUT_BASE].address
            if view.buffer not in carved:
                carved[view.buffer] = Fenced(content, side)
            return carved[view.buffer].address - start

        for start, step, call in zip(planner.starts, self.steps.steps, module.code.calls, strict=True):
            table[:, start + 3] = table[:, start + 2] > 1  # threads share even the smallest step
            for index, (view, address) in enumerate(zip(step.views, call.addresses, strict=True)):
                table[:, start + HEADER + 2 * index] = ARENA_BASE
                table[:, start + HEADER + 2 * index + 1] += shift(view, address)
        fault, bases = np.zeros(3, np.int64), np.zeros(FIRST_INPUT_BASE, np.int64)
        bases[FAULT_BASE] = fault.ctypes.data
        for records in table:
            for start, call in zip(planner.starts, module.code.calls):
                self.announce(f"kernel {call.label!r} of layer {call.origin!r}, guarded at the {side}{remark}")
                record = records[start:].ctypes.data
                if not scheduler().run(record, 1, bases.ctypes.data, threads):
                    return None
        return [result.bytes.tobytes() for result in results]


@contextmanager
def guarding(announce: Callable[[str], None]) -> Iterator[None]:
    """What `cpu` compiles meanwhile is guarded. `announce` hears of each kernel before it runs."""
    ordinary = pipeline.executable_of

    def guarded(graph: Graph, steps: CpuSteps, entry: PendingEntry | None) -> GuardedExecutable:
        return GuardedExecutable(ordinary(graph, steps, entry), steps, announce)

    with mock.patch.object(pipeline, "executable_of", guarded):
        yield
