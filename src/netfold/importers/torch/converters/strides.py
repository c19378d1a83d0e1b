"""Reading a tensor's memory at given strides."""

from __future__ import annotations

from torch.fx.experimental.symbolic_shapes import statically_known_true

from netfold.errors import UnsupportedError
from netfold.importers.torch.table import Call, converts
from netfold.ir import Dim, Guard, Shape, Value
from netfold.ops import GraphBuilder
from netfold.ops.lookups import counting
from netfold.ops.progressions import pick


def _memory_order(call: Call) -> list[int]:
    """The axes of the first operand from the outermost in memory to the innermost, if it has no gaps or repeats."""
    sizes, strides = call.first.shape, call.first.stride()
    order = [axis for axis, size in enumerate(sizes) if statically_known_true(size == 1)]
    left, filled = [axis for axis in range(len(sizes)) if axis not in order], 1
    while left:
        axis = next((axis for axis in left if statically_known_true(strides[axis] == filled)), None)
        if axis is None:
            raise UnsupportedError("its operand has gaps or repeats in memory; call .contiguous() on it first")
        left.remove(axis)
        order.insert(0, axis)
        filled = filled * sizes[axis]
    return order


@converts("aten.as_strided")
def as_strided(b: GraphBuilder, call: Call, x: Value, shape: Shape, strides: Shape, offset: Dim | None) -> Value:
    """`offset` counts from the start of the storage, which may lie before `x`."""
    own = 0 if offset is None else call.first.storage_offset()
    if not isinstance(own, int):
        raise UnsupportedError("its operand starts at a symbolic place in memory; call .clone() on it first")
    start = 0 if offset is None else offset - own
    b.guard(Guard(0, "<=", start, "as_strided must stay inside its operand"))
    places = b.sizes(start)
    for axis, (size, stride) in enumerate(zip(shape, strides)):
        places = b.add(places, b.mul(counting(b, size, axis, len(shape)), stride))
    return pick(b, b.reshape(b.transpose(x, _memory_order(call)), (x.type.size,)), places, 0)
