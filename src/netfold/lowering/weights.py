"""Weights that the graph holds in a narrow type, which folding never inflates."""

from __future__ import annotations

from netfold import ops
from netfold.ir import Array, Op, Value
from netfold.ir.interpreter import evaluate_op
from netfold.ops import GraphBuilder
from netfold.ops.constants import constant_array
from netfold.ops.windows import Windowed
from netfold.passes.patterns import Constructor, w, x
from netfold.rewrite import Outcome, decline, rule

_UNPACKING = (ops.Cast, ops.Dequantize, ops.Transpose, ops.Reshape, ops.Slice, ops.Broadcast)
_MOST_STEPS = 6


def unpacked(value: Value, steps: int = _MOST_STEPS) -> Array | None:
    """The elements of a constant that is only widened, dequantised or rearranged."""
    array = constant_array(value)
    if array is not None or not steps or not isinstance(value.op, _UNPACKING) or value.op.symbols:
        return array
    operands = [array for operand in value.operands if (array := unpacked(operand, steps - 1)) is not None]
    return evaluate_op(value.op, operands)[0] if len(operands) == len(value.operands) else None


@rule(Constructor((ops.MatMul, Windowed))(x, w).bind("layer"))
def unpack_weights(b: GraphBuilder, layer: Op, x: Value, w: Value) -> Outcome:
    """Once, so that they can be packed like any others."""
    array = None if constant_array(w) is not None else unpacked(w)
    return (
        decline("the weights are plain already, or computed") if array is None else b.emit(layer, x, b.constant(array))
    )
