"""The size of an axis that is resized by a factor."""

from __future__ import annotations

import math
from functools import lru_cache

import numpy as np

from netfold.ir import Dim, DType, dtypes, require
from netfold.ops.builder import GraphBuilder
from netfold.ops.data_dependent import data_dependent_size
from netfold.ops.resize import Ratio, intended_fraction

_CHECKED_SIZES = 1 << 20


@lru_cache(64)
def _follows_fraction(scale: float, dtype: DType) -> bool:
    """Whether exact arithmetic gives the sizes that `dtype` does. With 0.53 in float32, 100 cells become 52."""
    zoom, sizes = intended_fraction(scale), np.arange(_CHECKED_SIZES)
    if zoom == scale and zoom.denominator <= 1 << 11:
        return True
    rounded = np.floor(sizes.astype(dtype) * dtype.type(scale))
    return zoom.denominator < 1 << 62 and np.array_equal(sizes * zoom.numerator // zoom.denominator, rounded)


def scaled_size(b: GraphBuilder, size: Dim, scale: float, dtype: DType = dtypes.FLOAT32) -> tuple[Dim, Ratio]:
    """The new size and the zoom. A framework rounds the product of a size and a scale to `dtype`, and then down."""
    require(0 < scale < math.inf, f"a scale must be positive, not {scale}")
    zoom = intended_fraction(float(np.float32(scale)))
    if zoom == intended_fraction(scale) and _follows_fraction(scale, dtype):
        return size * zoom.numerator // zoom.denominator, zoom.as_integer_ratio()
    return data_dependent_size(b, b.mul(b.scalar(size, dtype), scale), "scaled"), zoom.as_integer_ratio()
