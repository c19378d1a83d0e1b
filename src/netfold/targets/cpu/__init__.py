"""The `cpu` target: generated, vectorised kernels that one native call runs on a pool of threads."""

from __future__ import annotations

from netfold.codegen.machine import current_machine
from netfold.ir import Graph, Op, Value
from netfold.lowering.expand import expansions
from netfold.lowering.regions import fuse
from netfold.ops import Activation, GraphBuilder
from netfold.rewrite import rewrite
from netfold.runtime.executable import Executable, Options
from netfold.targets.cpu.compiler import compile_steps
from netfold.targets.cpu.executable import NativeExecutable
from netfold.targets.cpu.kernels.arithmetic import has_polynomial
from netfold.targets.cpu.lowering import Lowering
from netfold.targets.cpu.steps import StepList


def lower(graph: Graph, options: Options) -> Graph:
    """The graph with composites expanded and regions fused."""

    def is_native(op: Op, result: Value) -> bool:
        return isinstance(op, Activation) and has_polynomial(op.function, result.dtype, options.fast_math)

    return fuse(rewrite(graph, expansions(is_native), GraphBuilder))


def build(graph: Graph, options: Options) -> Executable:
    steps = StepList(current_machine(), options)
    Lowering(lower(graph, options), steps).run()
    module = compile_steps(steps.steps, len(graph.parameters), len(graph.outputs), steps.machine, options.fast_math)
    return NativeExecutable(module, [output.value.type for output in graph.outputs], options.threads)
