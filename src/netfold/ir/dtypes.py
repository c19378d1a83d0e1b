"""Element types. They are NumPy's own dtypes."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np

DType: TypeAlias = np.dtype[Any]
Array: TypeAlias = np.ndarray[tuple[Any, ...], np.dtype[Any]]

BOOL: DType = np.dtype(np.bool_)
UINT8: DType = np.dtype(np.uint8)
INT8: DType = np.dtype(np.int8)
INT16: DType = np.dtype(np.int16)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)
FLOAT16: DType = np.dtype(np.float16)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)


def is_float(dtype: DType) -> bool:
    return dtype.kind == "f" or dtype.name == "bfloat16"


def is_integer(dtype: DType) -> bool:
    return dtype.kind in "iu"


def is_half(dtype: DType) -> bool:
    """float16 and bfloat16 are storage types: ops compute in float32 and round their result."""
    return dtype.itemsize == 2 and is_float(dtype)


def stored_array(data: bytes | Array, dtype: DType) -> Array:
    """A view of a file's bytes as elements. Kernels need a bool to be 0 or 1, so any other byte is made true."""
    if dtype == BOOL and (octets := np.frombuffer(data, UINT8)).max(initial=0) > 1:
        return octets.astype(BOOL)
    return np.frombuffer(data, dtype)


def lowest(dtype: DType) -> float:
    """The value that loses every `max`."""
    return -np.inf if is_float(dtype) else 0 if dtype == BOOL else int(np.iinfo(dtype).min)


def highest(dtype: DType) -> float:
    """The value that loses every `min`."""
    return np.inf if is_float(dtype) else 1 if dtype == BOOL else int(np.iinfo(dtype).max)
