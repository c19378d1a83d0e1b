"""Rules for any op: an empty result, a narrow element type, and a composite without a kernel."""

from __future__ import annotations

from netfold import ops
from netfold.exporters.lowering import expansion
from netfold.exporters.tflite.builder import BuiltinBuilder
from netfold.exporters.tflite.rules.pointwise import plain_cast
from netfold.ir import Op, Value, dims, dtypes
from netfold.ops.recurrent import Recurrent
from netfold.rewrite import Apply, Outcome, decline, rule

# The wider type holds every value, and its low bits are those of the narrow result.
_WIDER = {
    **dict.fromkeys(("bool", "int8", "uint8", "int16", "uint16"), dtypes.INT32),
    "uint32": dtypes.INT64,
}
_WIDENED = (ops.Movement, ops.ScatterND, ops.Pointwise, ops.Reduce, ops.Cumulative, ops.TopK, ops.MatMul)


@rule(Apply(Op).bind("op"), priority=5)
def empty_result(b: BuiltinBuilder, root: Value, op: Op) -> Outcome:
    assert root.node
    shapes = [dims.static(value.shape) if value.type.ranked else None for value in root.node.outputs]
    if isinstance(op, ops.Constant) or op.defined_symbols or not all(shape and 0 in shape for shape in shapes):
        return decline("it has elements")
    return tuple(b.reshape(b.constant([], value.dtype), value.shape) for value in root.node.outputs)


@rule(Apply(_WIDENED).bind("op"), priority=-7)
def widen(b: BuiltinBuilder, root: Value, op: Op) -> Outcome:
    assert root.node
    flags = int(op == ops.Pointwise("select"))
    narrow = root.operands[flags].dtype
    if narrow.name not in _WIDER or isinstance(op, ops.Reshape | ops.Assume | ops.Transpose | ops.Broadcast):
        return decline("the type is wide, or the op is lowered later")
    wide = (b.cast(x, _WIDER[narrow.name]) if x.dtype == narrow else x for x in root.operands[flags:])
    results = b.emit_all(op, *root.operands[:flags], *wide)
    return tuple(b.cast(new, old.dtype) for new, old in zip(results, root.node.outputs))


@rule(Apply((ops.Transpose, ops.Broadcast)).bind("op"), priority=-7)
def widen_move(b: BuiltinBuilder, root: Value, op: Op) -> Outcome:
    """Its casts are builtin ops at once, since the general rules would move canonical ones back."""
    if root.dtype.name not in _WIDER:
        return decline("the type is wide")
    return plain_cast(b, b.emit(op, plain_cast(b, root.operands[0], _WIDER[root.dtype.name])), root.dtype)


# Early, so that the transposes in and around these can cancel.
expand_layer = expansion((ops.Attention, ops.Rotary, ops.GridSample, ops.RoiAlign, ops.Resize, Recurrent), -10)


RULES = (empty_result, widen, expansion(ops.Composite, -10))
