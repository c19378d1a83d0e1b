"""Ops that are defined by a decomposition into simpler ones."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from netfold.ir import Array, Op, Value, dtypes
from netfold.ir.interpreter import interpret
from netfold.ir.op import as_tuple
from netfold.ops.builder import GraphBuilder


@dataclass(frozen=True)
class Composite(Op):
    """Kept whole in the graph, and expanded only for a target that lacks it."""

    widens: ClassVar[bool] = True

    def decompose(self, b: GraphBuilder, *operands: Value) -> Value | tuple[Value, ...]:
        """The definition, which must be numerically stable. With `widens`, 16-bit floats arrive as float32."""
        raise NotImplementedError

    def expand(self, b: GraphBuilder, *operands: Value) -> tuple[Value, ...]:
        """The decomposition, with the types that `infer` promises."""
        types = as_tuple(self.infer(*(operand.type for operand in operands)))
        wide = (b.cast(x, dtypes.FLOAT32) if self.widens and dtypes.is_half(x.dtype) else x for x in operands)
        results = as_tuple(self.decompose(b, *wide))
        return tuple(b.assume(b.cast(result, type.dtype), type.shape) for result, type in zip(results, types))

    def evaluate(self, *operands: Array) -> tuple[Array, ...]:
        b = GraphBuilder()
        inputs = [b.input(str(index), array.dtype, array.shape) for index, array in enumerate(operands)]
        graph = b.finish(self.expand(b, *inputs))
        return tuple(interpret(graph, operands, {}))
