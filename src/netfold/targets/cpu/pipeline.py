"""From an optimised graph to an executable: expand, fuse, lower to steps, and compile them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from netfold.codegen.machine import Machine, current_machine
from netfold.ir import Graph, Op, Value, dims, dtypes
from netfold.lowering import integers, staying_narrow, weights
from netfold.lowering.batches import independent_batch
from netfold.lowering.expand import expansions
from netfold.lowering.regions import fuse
from netfold.lowering.segments import Segmented
from netfold.lowering.walk import has_kernel
from netfold.ops import Activation, GraphBuilder
from netfold.passes import optimise
from netfold.passes.halves import compute_wide
from netfold.rewrite import rewrite
from netfold.runtime.cache.store import PendingEntry
from netfold.runtime.executable import Executable, Options
from netfold.system.collector import collector_paused
from netfold.targets.cpu.compiler import compile_steps
from netfold.targets.cpu.executable import NativeExecutable
from netfold.targets.cpu.kernels.arithmetic import has_polynomial
from netfold.targets.cpu.lowering import KERNELS, add_steps
from netfold.targets.cpu.module import Batch
from netfold.targets.cpu.steps import CpuSteps


def require_usable() -> None:
    current_machine()


def lower(
    graph: Graph,
    options: Options,
    machine: Machine | None = None,
    also_keeps: Callable[[Op, Value], bool] | None = None,
) -> Graph:
    """The graph with regions fused, and composites expanded unless there is a kernel or `also_keeps` wants them."""

    def is_native(op: Op, result: Value) -> bool:
        if also_keeps and also_keeps(op, result):
            return True
        return isinstance(op, Activation) and has_polynomial(op.function, result.dtype, options.fast_math)

    if any(value.dtype.itemsize <= 2 and value.dtype != dtypes.BOOL for value in _values(graph)):
        graph = _with_narrow_ops(compute_wide(graph), options, machine or current_machine())
    return fuse(rewrite(graph, [*expansions(is_native), *weights.TABLE_RULES], GraphBuilder))


def _values(graph: Graph) -> Iterator[Value]:
    return (value for node in graph.nodes for value in (*node.inputs, *node.outputs))


def _with_narrow_ops(graph: Graph, options: Options, machine: Machine) -> Graph:
    byte = machine.product_bytes
    graph = rewrite(graph, staying_narrow.rules(byte), GraphBuilder)
    products = [*integers.rules(byte), weights.keep_matrix_narrow, weights.unpack_weights]
    return rewrite(graph, [*products, integers.requantize] if options.fast_math else products, GraphBuilder)


@collector_paused()
def build(graph: Graph, options: Options, entry: PendingEntry | None = None) -> Executable:
    """If the graph has no host steps, its weights are packed into `entry`."""
    lowered, is_native = lower(graph, options), partial(has_kernel, KERNELS)
    if all(map(is_native, lowered.nodes)):
        return _build_native(lowered, options, entry)
    return Segmented(
        lowered, is_native, lambda part: _build_native(part, options), lambda inner: build(optimise(inner), options)
    )


def _batch(graph: Graph) -> Batch | None:
    batch = independent_batch(graph)
    if batch is None:
        return None
    ports = [*graph.parameters, *(output.value for output in graph.outputs)]
    sizes = (dims.product(port.shape[1:]) * port.dtype.itemsize if port.shape[:1] == (batch,) else 0 for port in ports)
    (symbol,) = dims.symbols_of(batch)
    return Batch(symbol.name, tuple(sizes))


def _build_native(graph: Graph, options: Options, entry: PendingEntry | None = None) -> Executable:
    return executable_of(graph, add_steps(graph, CpuSteps(KERNELS, current_machine(), options)), entry)


def executable_of(graph: Graph, steps: CpuSteps, entry: PendingEntry | None) -> NativeExecutable:
    """`steps` are the lowered graph's."""
    module = compile_steps(steps, len(graph.parameters), len(graph.outputs), entry)
    module = replace(module, code=replace(module.code, batch=_batch(graph)))
    return NativeExecutable(module, [output.value.type for output in graph.outputs], steps.options.threads)
