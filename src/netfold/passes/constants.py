"""Computing at compile time, and keeping constants small."""

from __future__ import annotations

from netfold import ops
from netfold.ir import Array, Value
from netfold.ops import GraphBuilder
from netfold.rewrite import Apply, Outcome, Where, decline, rule

_CHUNK = 256  # elements compared at a time, so that ordinary weights are dismissed after the first few


def _has_known_operands(value: Value) -> bool:
    known = (ops.Constant, ops.Sizes, ops.Broadcast)
    return not isinstance(value.op, ops.Constant | ops.Broadcast) and all(
        isinstance(operand.op, known) for operand in value.operands
    )


@rule(Where(_has_known_operands), priority=1)
def fold_constants(b: GraphBuilder, root: Value) -> Outcome:
    """The builder folds as it emits, so this is for nodes whose operands became constant later."""
    assert root.node
    folded = b.fold(root.node.op, root.node.inputs, tuple(value.type for value in root.node.outputs))
    return folded or decline("the result is larger than the operands, or is not known yet")


def _is_uniform(array: Array) -> bool:
    """Compares bits, which tells 0.0 from -0.0 and finds NaN equal to itself."""
    first = array.flat[:1].tobytes()
    chunks = (array.flat[start : start + _CHUNK] for start in range(0, array.size, _CHUNK))
    return all(chunk.tobytes() == first * len(chunk) for chunk in chunks)


@rule(Apply(ops.Constant).bind("constant"))
def shrink_uniform_constant(b: GraphBuilder, constant: ops.Constant) -> Outcome:
    """One number, broadcast, is what the other rules know as a scalar."""
    array = constant.tensor.array
    if array.size < 2 or not _is_uniform(array):
        return decline("the constant is not one number repeated")
    return b.broadcast(b.constant(array.flat[:1].reshape((1,) * array.ndim)), array.shape)


RULES = (fold_constants, shrink_uniform_constant)
