"""16-bit floats, which only store: weights that are narrowed to them, and arithmetic that is widened from them."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from netfold import ops
from netfold.ir import Array, DType, Graph, Node, Op, Tensor, Value, dtypes
from netfold.ir.rebuilding import rebuild
from netfold.ir.verifier import all_nodes
from netfold.ops import Cast, Constant, GraphBuilder
from netfold.ops.constants import compact_constant
from netfold.ops.windows import Windowed
from netfold.passes.numbers import is_step
from netfold.rewrite import Apply, Outcome, decline, rule

LARGEST_KEPT_WHOLE = 16384  # bytes
_FLOAT16_ERROR = 2.0**-10  # twice what rounding does to normal numbers
_NEGLIGIBLE = 2.0**-40  # of the largest weight: a channel that training has switched off
_ARITHMETIC = (ops.Pointwise, ops.MatMul, Windowed, ops.Reduce, ops.Cumulative, ops.Fft, ops.Determinant)


@rule(Apply(Constant).bind("constant"))
def store_as_float16(b: GraphBuilder, constant: Constant, root: Value) -> Outcome:
    """The weight is widened as it is read, so the arithmetic stays float32."""
    array = constant.tensor.array
    if array.dtype != dtypes.FLOAT32 or array.nbytes <= LARGEST_KEPT_WHOLE:
        return decline("it is no large float32 weight")
    narrow = as_float16(array)
    if narrow is None:
        return decline("it leaves the range of float16")
    return b.emit(Cast(root.dtype), b.emit(Constant(Tensor(narrow))))


def as_float16(array: Array) -> Array | None:
    """None where an element would overflow, or so many underflow that the whole, a row or a column is spoilt."""
    with np.errstate(over="ignore", invalid="ignore"):
        narrow = array.astype(np.float16)
        if (np.isinf(narrow) != np.isinf(array)).any() or 2 * np.count_nonzero(narrow) < np.count_nonzero(array):
            return None
        sizes, errors = (np.nan_to_num(np.abs(each), posinf=0) for each in (array, narrow - array))
    floor = _NEGLIGIBLE * sizes.max(initial=0)
    for kept in ((), *((axis,) for axis in range(array.ndim) if array.size >= 8 * array.shape[axis])):
        others = tuple(axis for axis in range(array.ndim) if axis not in kept)
        largest, worst = (each.max(others, initial=0) for each in (sizes, errors))
        if (worst > (16 if kept else 1) * _FLOAT16_ERROR * largest + floor).any():
            return None
    return narrow


def compute_wide(graph: Graph, is_narrow: Callable[[DType], bool] = dtypes.is_half) -> Graph:
    """Keeps float32 from op to op, as ONNX Runtime does, so that a product may pass 65504 before it is scaled.

    A value is still rounded where the model casts it to 16 bits, and before a comparison or the like sees it.
    """
    if not any(is_narrow(value.dtype) for node in all_nodes(graph) for value in node.outputs):
        return graph
    unrounded: dict[Value, Value] = {}

    def wide(b: GraphBuilder, x: Value) -> Value:
        if x in unrounded or not is_narrow(x.dtype):
            return unrounded.get(x, x)
        if isinstance(x.op, ops.Broadcast):
            return b.broadcast(wide(b, x.operands[0]), x.shape)
        return b.cast(x, dtypes.FLOAT32)

    def change(b: GraphBuilder, node: Node, operands: list[Value]) -> Value | Sequence[Value] | None:
        op, narrow = node.op, [x for x in operands if is_narrow(x.dtype)]
        if isinstance(op, Cast) and dtypes.is_float(op.dtype) and op.dtype.itemsize > 2 and operands[0] in unrounded:
            return b.cast(unrounded[operands[0]], op.dtype)
        varying = [x for x in narrow if compact_constant(x) is None]
        moves_wide = isinstance(op, ops.Movement | ops.Composite) and varying and all(x in unrounded for x in varying)
        if not narrow or _sees_rounding(op) or not (moves_wide or _computes(op)):
            return None
        results = b.emit_all(op, *(wide(b, x) for x in operands))
        rounded = [b.cast(new, old.dtype) for new, old in zip(results, node.outputs)]
        unrounded.update((value, new) for value, new in zip(rounded, results) if value is not new)
        return rounded

    return rebuild(graph, change, GraphBuilder(), nested=True)


def _computes(op: Op) -> bool:
    return isinstance(op, _ARITHMETIC) or (isinstance(op, ops.Composite) and op.widens)


def _sees_rounding(op: Op) -> bool:
    return is_step(op) or isinstance(op, ops.ArgReduce | ops.Quantize | ops.Dequantize)
