"""Lays the operands of an integer product out for the microkernel, which takes a 32-bit word of the depth at a time."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from netfold.ir import Array, DType, Shape, dims
from netfold.lowering.views import Buffer, View

WORD_BYTES = 4


def with_slack(dtype: DType, shape: Shape, order: tuple[int, ...]) -> View:
    """Scratch memory after which the rest of a word may be read."""
    return View.dense(Buffer("arena", dtype, dims.product(shape) + WORD_BYTES), shape, order)


def fills_words(depth: int, dtype: DType) -> bool:
    return depth * dtype.itemsize % WORD_BYTES == 0


def left_words(left: View) -> View:
    """The first element of each word. Where a last word reaches past the depth, the weights hold zeros."""
    parts = WORD_BYTES // left.dtype.itemsize
    words = dims.ceil_divide(left.shape[-1], parts)
    return replace(left, shape=(*left.shape[:-1], words), strides=(*left.strides[:-1], parts))


def right_words(weights: Array, part_bytes: int) -> Array:
    """From [..., depth, column] to int32 [..., word, column]."""
    *outer, depth, columns = weights.shape
    parts = WORD_BYTES // part_bytes
    by_column = np.zeros((*outer, columns, -(-depth // parts) * parts), f"<i{part_bytes}")
    by_column[..., :depth] = weights.swapaxes(-1, -2)
    return by_column.view("<i4").swapaxes(-1, -2)
