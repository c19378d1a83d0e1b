"""How fast one core can multiply and add, for judging kernels."""

from __future__ import annotations

import functools
import time

from netfold.codegen.function import Function
from netfold.codegen.llvm.objects import Library, compile_object
from netfold.codegen.machine import Machine, current_machine
from netfold.codegen.numbers import multiply_add
from netfold.ir.dtypes import FLOAT32, INT32, INT64
from netfold.targets.cpu.threads import native_function

_CHAINS = 12
_ROUNDS = 200_000  # shorter than a time slice, so that some burst has a core to itself
_BURSTS = 50


@functools.cache
def _library(machine: Machine) -> Library:
    f = Function("peak", 1, machine)
    lanes, seed = machine.lanes(FLOAT32), f.parameters[0].to(FLOAT32)
    chains = [f.variable(seed + chain, lanes=lanes) for chain in range(_CHAINS)]
    with f.loop(0, f.parameters[0]):
        for chain in chains:
            chain.set(multiply_add(chain.get(), 0.5, 1.0))
    total = functools.reduce(lambda left, right: left + right, (chain.get() for chain in chains))
    kept = functools.reduce(lambda left, right: left + right, (total.pick([lane]) for lane in range(lanes)))
    f.leave(kept.bits_as(INT32).to(INT64))  # every lane is used, so none can be left out
    return Library({"peak": compile_object(f.text.source(), machine.processor)})


def fma_peak() -> float:
    """float32 GFLOP/s with nothing but independent multiply-adds: the best of many short bursts."""
    machine = current_machine()
    burst, seconds = native_function(_library(machine).addresses["peak"], 1), []
    for _ in range(_BURSTS):
        start = time.perf_counter()
        burst(_ROUNDS)
        seconds.append(time.perf_counter() - start)
    return 2 * machine.lanes(FLOAT32) * _CHAINS * _ROUNDS / min(seconds) / 1e9
