"""Turns whatever holds numbers into an array of an input's type, unless that would change an integer or overflow."""

from __future__ import annotations

import math
from numbers import Integral, Real
from typing import Any

import numpy as np

from netfold.errors import InputError
from netfold.ir import Array, DType, Value, dtypes

_LARGEST_EXACT_FLOAT = 2.0**53


def as_array(feed: Any, value: Value) -> Array:
    """A contiguous, aligned, writable array of the input's dtype: `feed` itself if it is one, and otherwise a copy."""
    if type(feed) is np.ndarray and feed.dtype == value.dtype and feed.flags.carray:
        return feed
    expected = f"input {value.name!r} must be {value.type}"
    if type(feed) is not np.ndarray and isinstance(feed, np.ndarray) and np.any(getattr(feed, "_mask", False)):
        raise InputError(f"{expected}, but some of its elements are masked; give them values with array.filled(...)")
    try:
        array = _read(feed)
    except (BufferError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{expected}, but this {type(feed).__name__} is no array: {error}") from None
    with np.errstate(all="ignore"):
        if array.dtype == object and all(isinstance(number, Real | np.bool_) for number in array.flat):
            changed = np.reshape([not _holds(value.dtype, number) for number in array.flat], array.shape).astype(bool)
            converted = np.array(np.where(changed, 0, array), value.dtype, order="C")
        elif array.dtype == value.dtype or array.dtype.kind in "biu" or dtypes.is_float(array.dtype):
            converted = np.array(array, value.dtype, order="C")
            changed = _changed(array, converted)
        else:
            raise InputError(f"{expected}, but got {type(feed).__name__} with elements of type {array.dtype.name}")
    if changed.any():
        example = array[changed].flat[0]
        kind = type(example).__name__
        raise InputError(f"{expected}, but it holds the {kind} {_brief(example)}, which {value.dtype.name} cannot")
    return converted


def _read(feed: Any) -> Array:
    """The numbers as they are. Those of a list that no one type holds exactly stay Python's."""
    if hasattr(feed, "is_floating_point") and feed.is_floating_point() and feed.element_size() <= 2:
        feed = feed.float()  # torch hands NumPy no bfloat16
    if hasattr(feed, "detach"):
        feed = feed.detach()  # nor a tensor that carries gradients
    if hasattr(feed, "__dlpack__") and not hasattr(feed, "__array__"):
        feed = np.from_dlpack(feed)
    array = np.asarray(feed)
    is_guessed = isinstance(feed, list | tuple | range) and array.dtype == np.float64
    if is_guessed and (np.isfinite(array) & (np.abs(array) >= _LARGEST_EXACT_FLOAT)).any():
        numbers = (item[()] if isinstance(item, np.ndarray) else item for item in np.array(feed, object).flat)
        return np.array(list(numbers), object).reshape(array.shape)
    return array


def _holds(dtype: DType, number: Any) -> bool:
    """Python compares an integer with a float exactly."""
    number = number.item() if isinstance(number, np.generic) else number
    if not dtypes.is_float(dtype):
        return bool(dtypes.lowest(dtype) <= number <= dtypes.highest(dtype) and number == int(number))
    try:
        rounded = float(np.array(float(number)).astype(dtype))
    except OverflowError:
        return False
    return bool(rounded == number) if isinstance(number, Integral) else math.isfinite(rounded) == math.isfinite(number)


def _brief(number: Any) -> str:
    return f"of {number.bit_length()} bits" if isinstance(number, int) and number.bit_length() > 128 else str(number)


def _changed(array: Array, converted: Array) -> Array:
    """Marks the elements that a conversion spoilt. Only from float to float may it round."""
    before, after = array.dtype, converted.dtype
    if before.name == after.name or before.kind == "b":
        return np.zeros((), bool)
    if dtypes.is_float(before) and dtypes.is_float(after):
        return np.asarray(np.isfinite(array) & ~np.isfinite(converted))
    if dtypes.is_float(before):
        return np.asarray(~_within(array, after) | (converted != array))
    if dtypes.is_float(after):
        return np.asarray(~_within(converted, before) | (converted.astype(before) != array))
    return np.asarray(converted != array)


def _within(floats: Array, integer: DType) -> Array:
    """The limit is the power of two above the highest integer, which a float holds exactly."""
    wide = floats.astype(np.float64)
    return np.asarray((wide >= float(dtypes.lowest(integer))) & (wide < float(dtypes.highest(integer) + 1)))
