"""A library's object file, linked into this process so that it can be checked as any program is."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence

import numpy as np

from netfold.codegen.llvm.objects import Library
from netfold.errors import InputError
from netfold.ir import Array, dims
from netfold.runtime.executable import Profile, StepInfo
from netfold.targets.cpu.library.building import CLibrary
from netfold.targets.cpu.threads import native_function


class LoadedLibrary:
    """An executable that runs on the calling thread."""

    def __init__(self, library: CLibrary) -> None:
        self.library, entry = library, f"{library.name}_run"
        self._linked = Library({entry: library.code})
        self._run = native_function(self._linked.addresses[entry], 2 + len(library.inputs) + len(library.outputs))

    def run(self, arrays: Sequence[Array], sizes: Mapping[str, int]) -> list[Array]:
        arena = np.empty(self.library.arena_bytes, np.uint8)
        results = [np.empty(dims.static(each.shape) or (), each.dtype) for _, each in self.library.outputs]
        status = self._run(arena.ctypes.data, 0, *(array.ctypes.data for array in (*arrays, *results)))
        if status:
            raise InputError(f"an index is out of range in layer {self.library.faults[status]!r}")
        return results

    def profile(self, arrays: Sequence[Array], sizes: Mapping[str, int]) -> Profile:
        start, results = time.perf_counter(), self.run(arrays, sizes)
        whole = StepInfo(self.library.name, "", 0, native=True)
        return Profile(results, [(whole, time.perf_counter() - start)], self.library.arena_bytes)
