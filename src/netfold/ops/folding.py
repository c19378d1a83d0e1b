"""Computing ops at compile time: on constants, and on small tensors of symbolic sizes."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from netfold import limits
from netfold.errors import InputError
from netfold.ir import Array, Dim, Guard, Op, TensorType, Value, dims, dtypes
from netfold.ir.interpreter import evaluate_op
from netfold.ops.constants import Constant, Sizes, compact_constant, constant_array, size_array, unbroadcast
from netfold.ops.movement import Broadcast, Concat, Gather, Reshape, Slice, Transpose
from netfold.ops.pointwise import Cast, Elementwise, Pointwise
from netfold.ops.reduce import Reduce

_MOST_SIZES = 64


def fold_constants(op: Op, operands: Sequence[Value], results: Sequence[TensorType]) -> tuple[Array, ...] | None:
    """The results, if the operands are constants and the results take no more room than they do.

    The result of an elementwise op keeps size 1 on the axes along which every operand is broadcast.
    """
    if isinstance(op, Constant | Broadcast) or not op.foldable or op.symbols:
        return None
    compact = [array for array in map(compact_constant, operands) if array is not None]
    if len(compact) < len(operands) or not op.folds(*(operand.type for operand in operands)):
        return None
    if isinstance(op, Elementwise):
        arrays = list(np.broadcast_arrays(*compact))
        shapes: list[tuple[int, ...] | None] = [arrays[0].shape]
    else:
        arrays = [array for array in map(constant_array, operands) if array is not None]
        shapes = [dims.static(result.shape) for result in results]
    if len(arrays) < len(operands) or None in shapes:
        return None
    needed = sum(math.prod(shape or ()) * result.dtype.itemsize for shape, result in zip(shapes, results))
    held = sum(array.nbytes for array in compact)
    if needed > max(held, limits.FOLDED_RESULT_BYTES):
        return None
    reads_all = not isinstance(op, Elementwise | Slice)
    if reads_all and sum(array.nbytes for array in arrays) > held + limits.FOLDED_OPERAND_BYTES:
        return None
    try:
        return evaluate_op(op, arrays)
    except InputError:
        return None  # a bad index is reported if this node ever runs


def _divide(left: Dim, right: Dim) -> Dim | None:
    """Division toward zero, as the difference of two floor divisions of which at most one is not zero."""
    if right == 0:
        return 0
    if not dims.provably_at_most(0, right):
        return None
    return dims.maximum(left, 0) // right - dims.maximum(-left, 0) // right


def _remainder(left: Dim, right: Dim) -> Dim | None:
    quotient = _divide(left, right) if dims.provably_at_most(1, right) else None
    return None if quotient is None else left - quotient * right


_ON_SIZES: dict[str, Callable[..., Any]] = {
    "neg": operator.neg,
    "abs": lambda size: dims.maximum(size, -size),
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": _divide,
    "mod": lambda left, right: left % right if dims.provably_different(right, 0) else None,
    "rem": _remainder,
    "max": dims.maximum,
    "min": dims.minimum,
    "equal": lambda left, right: Guard(left, "==", right, "").decide(),
    "less": lambda left, right: Guard(left + 1, "<=", right, "").decide(),
    "less_equal": lambda left, right: Guard(left, "<=", right, "").decide(),
    "select": lambda condition, left, right: left if condition else right,
}


def fold_sizes(op: Op, operands: Sequence[Value], result: TensorType) -> Array | None:
    """The result as an object array, if `op` rearranges or combines symbolic sizes in a way that stays one."""
    if not op.foldable or op.symbols or not any(isinstance(unbroadcast(value).op, Sizes) for value in operands):
        return None
    counts = dims.static([result.size, *(value.type.size for value in operands)])
    if counts is None or max(counts) > _MOST_SIZES or result.dtype not in (dtypes.INT32, dtypes.INT64, dtypes.BOOL):
        return None
    found = [constant_array(value) if value.dtype == dtypes.BOOL else size_array(value) for value in operands]
    arrays = [array for array in found if array is not None]
    if len(arrays) < len(operands):
        return None
    if isinstance(op, Reshape | Transpose | Slice | Concat):
        return np.asarray(op.evaluate(*arrays), object)
    if isinstance(op, Gather) and (indices := constant_array(operands[1])) is not None:
        size = arrays[0].shape[op.axis]
        return op.evaluate(arrays[0], indices) if ((-size <= indices) & (indices < size)).all() else None
    if isinstance(op, Cast) and result.dtype != dtypes.BOOL:
        return arrays[0]
    if isinstance(op, Reduce) and op.kind in ("sum", "prod"):
        return np.asarray((np.sum if op.kind == "sum" else np.prod)(arrays[0], op.axes, keepdims=True), object)
    if isinstance(op, Pointwise) and op.function in _ON_SIZES:
        elements = [_ON_SIZES[op.function](*sizes) for sizes in zip(*(array.flat for array in arrays))]
        return None if None in elements else np.array(elements, object).reshape(arrays[0].shape)
    return None
