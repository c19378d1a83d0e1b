"""The three functions that a library exports, in the kernel language. The header declares them."""

from __future__ import annotations

from netfold.codegen.function import Function
from netfold.codegen.machine import Machine
from netfold.codegen.memory import Pointer
from netfold.codegen.numbers import Number, maximum, minimum, select
from netfold.ir.dtypes import INT32, INT64
from netfold.runtime.addresses import ARENA_BASE, FAULT_BASE, FIRST_INPUT_BASE, WEIGHTS_BASE
from netfold.system.memory import ALIGNMENT
from netfold.targets.cpu.module import RUN, START, STOP, WORKER
from netfold.targets.cpu.scheduler import POOL_WORDS

STEPS, WEIGHTS = "model.steps", "model.weights"
MOST_THREADS = 64

# The caller's pool holds, from its first whole cache line: the scheduler's, the number of workers, and their handles.
_WORKERS, _HANDLES = POOL_WORDS, POOL_WORDS + 1
CALLERS_POOL_WORDS = ALIGNMENT // 8 + _HANDLES + MOST_THREADS


def entry_functions(name: str, machine: Machine, arrays: int, steps: int) -> list[Function]:
    return [_start(name, machine), _stop(name, machine), _run(name, machine, arrays, steps)]


def _aligned(address: Number) -> Number:
    return (address + (ALIGNMENT - 1)) & -ALIGNMENT


def _start(name: str, machine: Machine) -> Function:
    f = Function(f"{name}_start", 2, machine)
    pool = Pointer.at(_aligned(f.parameters[0]), INT64)
    threads = minimum(maximum(f.parameters[1].to(INT32).to(INT64), 1), MOST_THREADS)  # C passes an int
    with f.loop(0, POOL_WORDS) as word:
        (pool + word).store(0)
    workers = f.call_address(
        f.address_of(START), pool.address, threads, f.address_of(WORKER), (pool + _HANDLES).address
    )
    (pool + _WORKERS).store(workers)
    f.leave(workers + 1)
    return f


def _stop(name: str, machine: Machine) -> Function:
    f = Function(f"{name}_stop", 1, machine)
    pool = Pointer.at(_aligned(f.parameters[0]), INT64)
    f.call_address(f.address_of(STOP), pool.address, (pool + _HANDLES).address, (pool + _WORKERS).load())
    (pool + _WORKERS).store(0)
    return f


def _run(name: str, machine: Machine, arrays: int, steps: int) -> Function:
    """Gives 0, or the number of the step that failed, counted from 1."""
    f = Function(f"{name}_run", 2 + arrays, machine)
    arena, callers_pool, *addresses = f.parameters
    bases = f.stack(INT64, FIRST_INPUT_BASE + arrays)
    known = {FAULT_BASE: f.stack(INT64, 3).address, ARENA_BASE: _aligned(arena), WEIGHTS_BASE: f.address_of(WEIGHTS)}
    for base, address in (*known.items(), *enumerate(addresses, FIRST_INPUT_BASE)):
        (bases + base).store(address)
    pool = f.variable(0)
    with f.when(callers_pool.unequal(0)):
        own = Pointer.at(_aligned(callers_pool), INT64)
        pool.set(select((own + _WORKERS).load() > 0, own.address, 0))
    finished = f.call_address(f.address_of(RUN), f.address_of(STEPS), steps, bases.address, pool.get())
    f.leave(select(finished < steps, finished + 1, 0))
    return f
