"""MIGraphX's `argument`, a tensor that is read through the buffer protocol, and the ways to make one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from netfold.compat.migraphx.shapes import fixed_shape, shape
from netfold.compat.standing_in import StandIn
from netfold.errors import InputError
from netfold.ir import Array, dtypes

_INTEGER_VALUES = 32


class argument(np.ndarray[Any, Any], StandIn):
    """Shares the memory of a buffer. It is an ndarray since, in Python 3.11, only a native class can be a buffer."""

    def __new__(cls, buffer: Any) -> Self:
        try:
            array = np.asarray(buffer if isinstance(buffer, np.ndarray | np.generic) else memoryview(buffer))
        except TypeError:
            raise InputError(f"an argument is made from an array or a buffer, not a {type(buffer).__name__}") from None
        fixed_shape(array.dtype, ())  # refuses the types that MIGraphX has no name for
        if not array.ndim:
            array = np.lib.stride_tricks.as_strided(array, (1,), (0,))
        elif any(stride < 0 or stride % array.itemsize for stride in array.strides):
            array = array.copy()
        return array.view(cls)

    def get_shape(self) -> shape:
        # NumPy leaves the stride of an axis of size 1 to chance.
        plain = self.flags.c_contiguous and not (self.strides == (0,) and self.size)
        return fixed_shape(self.dtype, self.shape, None if plain else [step // self.itemsize for step in self.strides])

    def data_ptr(self) -> int:
        return self.ctypes.data

    def tolist(self) -> Any:
        """The elements in one flat list."""
        return np.asarray(self).ravel().tolist()

    def __eq__(self, other: object) -> Any:
        if isinstance(other, argument):
            return self.dtype == other.dtype and np.array_equal(self, other)
        return np.asarray(self) == other

    def __ne__(self, other: object) -> Any:
        return not self == other if isinstance(other, argument) else np.asarray(self) != other

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False, /) -> Any:
        """What NumPy computes from an argument is a plain array."""
        return np.asarray(array)[()] if return_scalar else np.asarray(array)

    def __repr__(self) -> str:
        return f"argument({self.get_shape()}: {self})"

    def __str__(self) -> str:
        return str(np.asarray(self))


def generate_argument(s: shape, seed: int = 0) -> argument:
    """Floats from -1 to 1, or small integers. The numbers follow from the seed, but are not MIGraphX's."""
    random, dtype, count = np.random.default_rng(seed), s.type().dtype, s.bytes() // s.type_size()
    if dtypes.is_float(dtype):
        return _laid_out(s, random.uniform(-1, 1, count).astype(dtype))
    values = random.integers(2 if dtype.kind == "b" else _INTEGER_VALUES, size=count)
    return _laid_out(s, (values - _INTEGER_VALUES // 2 * (dtype.kind == "i")).astype(dtype))


def fill_argument(s: shape, value: float) -> argument:
    return _laid_out(s, np.full(s.bytes() // s.type_size(), value, s.type().dtype))


def create_argument(s: shape, values: Sequence[float]) -> argument:
    """`values` are the elements in row-major order."""
    if len(values) != s.elements():
        raise InputError(f"the shape {s} has {s.elements()} elements, but there are {len(values)} values")
    made = fill_argument(s, 0)
    np.asarray(made)[...] = np.reshape(values, s.lens())
    return made


def _laid_out(s: shape, memory: Array) -> argument:
    return argument(np.ndarray(s.lens(), memory.dtype, memory, strides=[step * s.type_size() for step in s.strides()]))
