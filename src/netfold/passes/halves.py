"""Storing float32 weights as float16."""

from __future__ import annotations

import numpy as np

from netfold.ir import Array, Tensor, Value, dtypes
from netfold.ops import Cast, Constant, GraphBuilder
from netfold.rewrite import Apply, Outcome, decline, rule

LARGEST_KEPT_WHOLE = 16384  # bytes


@rule(Apply(Constant).bind("constant"))
def store_as_float16(b: GraphBuilder, constant: Constant, root: Value) -> Outcome:
    """The weight is widened as it is read, so the arithmetic stays float32."""
    array = constant.tensor.array
    if array.dtype != dtypes.FLOAT32 or array.nbytes <= LARGEST_KEPT_WHOLE:
        return decline("it is no large float32 weight")
    narrow = as_float16(array)
    if narrow is None:
        return decline("it exceeds the range of float16")
    return b.emit(Cast(root.dtype), b.emit(Constant(Tensor(narrow))))


def as_float16(array: Array) -> Array | None:
    """None where an element would overflow."""
    with np.errstate(over="ignore"):
        narrow = array.astype(np.float16)
    return None if (np.isinf(narrow) != np.isinf(array)).any() else narrow
