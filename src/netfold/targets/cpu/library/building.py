"""From a graph with fixed sizes to the object file of a library."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass

from netfold.codegen.llvm.units import compile_unit
from netfold.codegen.machine import Machine
from netfold.errors import OptionError, UnsupportedError
from netfold.ir import Graph, TensorType, dims
from netfold.lowering.walk import has_kernel
from netfold.names import some_of
from netfold.passes import optimise
from netfold.passes.specialise import fix_defaults
from netfold.runtime.executable import Options
from netfold.runtime.feeds import bind_sizes, list_inputs
from netfold.system import progress
from netfold.system.collector import collector_paused
from netfold.system.memory import ALIGNMENT
from netfold.targets.cpu.compiler import generate_steps
from netfold.targets.cpu.kernels.loops import CheckIndices
from netfold.targets.cpu.library.entries import STEPS, WEIGHTS, entry_functions
from netfold.targets.cpu.lowering import KERNELS, add_steps
from netfold.targets.cpu.module import Module
from netfold.targets.cpu.pipeline import lower
from netfold.targets.cpu.plans import Planner
from netfold.targets.cpu.scheduler import scheduler_functions, stop_function
from netfold.targets.cpu.steps import CpuSteps

_MOST_WEIGHT_BYTES = 2_000_000_000  # x86-64 code reaches its data through signed 32-bit offsets


@dataclass(frozen=True)
class CLibrary:
    """`faults` has the layer behind each status that a run can fail with."""

    name: str
    machine: Machine
    code: bytes
    inputs: tuple[tuple[str, TensorType], ...]
    outputs: tuple[tuple[str, TensorType], ...]
    arena_bytes: int
    faults: Mapping[int, str]


def name_for(stem: str) -> str:
    """The C identifier that is nearest to a file's name."""
    words = "_".join(re.findall("[A-Za-z0-9]+", stem))
    return words if words[:1].isalpha() else f"model_{words}".rstrip("_")


def require_identifier(name: str) -> None:
    if not re.fullmatch("[A-Za-z][A-Za-z0-9_]*", name):
        raise OptionError(f"the name {name!r} must be a C identifier that starts with a letter, as {name_for(name)} is")


@collector_paused()
def build_library(graph: Graph, name: str, machine: Machine, options: Options) -> CLibrary:
    """Tiles are chosen for `options.threads`, though the library runs on any number."""
    require_identifier(name)
    progress.report("Optimising")
    lowered = lower(optimise(fix_defaults(_with_fixed_sizes(graph))), options, machine)
    _refuse_host_steps(lowered)
    steps = add_steps(lowered, CpuSteps(KERNELS, machine, options))
    progress.report("Compiling kernels")
    module, kernels = generate_steps(steps, len(lowered.inputs), len(lowered.outputs))
    if len(module.weights) > _MOST_WEIGHT_BYTES:
        size = f"{len(module.weights) / 1e9:.1f} GB"
        raise UnsupportedError(f"an object file can hold 2 GB of weights, and this model has {size}; quantize it first")
    table, arena_bytes = _step_table(module, options)
    arrays = len(lowered.inputs) + len(lowered.outputs)
    entries = entry_functions(name, machine, arrays, len(steps.steps))
    scheduler = [function.text for function in (*scheduler_functions(machine), stop_function(machine))]
    exported = [function.text for function in entries]
    code = compile_unit(exported, [*scheduler, *kernels], {STEPS: table}, {WEIGHTS: module.weights}, machine.processor)
    return CLibrary(
        name,
        machine,
        bytes(code),
        tuple((value.name, value.type) for value in graph.inputs),
        tuple((output.name, output.value.type) for output in lowered.outputs),
        arena_bytes + ALIGNMENT,
        {status: step.origin for status, step in enumerate(steps.steps, 1) if isinstance(step.kernel, CheckIndices)},
    )


def _with_fixed_sizes(graph: Graph) -> Graph:
    shapes = [dims.static(value.shape) if value.type.ranked else None for value in graph.inputs]
    free = [value for value, shape in zip(graph.inputs, shapes) if shape is None]
    if free:
        raise OptionError(f"a library needs fixed shapes; give them with --shape for {list_inputs(free)}")
    bind_sizes(graph.inputs, [shape or () for shape in shapes], graph.guards)
    return graph


def _refuse_host_steps(lowered: Graph) -> None:
    layers: dict[str, list[str]] = {}
    for node in lowered.nodes:
        if not has_kernel(KERNELS, node):
            layers.setdefault(node.op.label, []).append(node.origin)
    if layers:
        named = "; ".join(f"{label} in {some_of(names)}" for label, names in layers.items())
        raise UnsupportedError(
            f"a library cannot hold ops that need Python between its kernels: {named}."
            " Cut the model before them with --tensor, and do the rest in the caller"
        )


def _step_table(module: Module, options: Options) -> tuple[list[int | str], int]:
    """The table with each kernel's name in place of its address, and the arena's bytes."""
    calls = module.code.calls
    planner = Planner(module, {call.function: 0 for call in calls}, (), options.threads)
    plan = planner.plan(())
    table: list[int | str] = plan.table.tolist()
    for start, call in zip(planner.starts, calls):
        table[start + 1] = call.function
    return table, plan.arena.total
