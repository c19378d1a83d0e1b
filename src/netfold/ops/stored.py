"""Constants that the graph holds in a narrow type, which folding never inflates."""

from __future__ import annotations

from netfold.ir import Array, Value
from netfold.ir.interpreter import evaluate_op
from netfold.ops.constants import Iota, constant_array
from netfold.ops.movement import Gather, Rearrangement
from netfold.ops.pointwise import Elementwise
from netfold.ops.quantization import Dequantize

_MOST_STEPS = 8


def is_stored(value: Value, steps: int = _MOST_STEPS) -> bool:
    """Whether it is a constant that is only widened, dequantized or rearranged."""
    if constant_array(value) is not None or (isinstance(value.op, Iota) and not value.op.symbols):
        return True
    op = value.op
    unpacks = steps > 0 and isinstance(op, Elementwise | Dequantize | Rearrangement | Gather) and not op.symbols
    return unpacks and all(is_stored(operand, steps - 1) for operand in value.operands)


def unpacked(value: Value) -> Array:
    """The elements of a stored value."""
    assert value.op
    array = constant_array(value)
    return evaluate_op(value.op, [unpacked(operand) for operand in value.operands])[0] if array is None else array
