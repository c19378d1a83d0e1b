"""Sizes that are computed as numbers."""

from __future__ import annotations

from netfold.ir import Dim, Value, dtypes
from netfold.ops.builder import GraphBuilder
from netfold.ops.constants import scalar_constant
from netfold.ops.control import ReadSizes


def data_dependent_size(b: GraphBuilder, number: Value, hint: str) -> Dim:
    """One number, rounded toward zero: itself if it is a constant, and else a fresh symbol that the run binds."""
    whole = b.cast(number, dtypes.INT64)
    if (known := scalar_constant(whole)) is not None:
        return int(known)
    size = b.fresh_symbol(hint)
    b.emit(ReadSizes((size,)), whole)
    return size
