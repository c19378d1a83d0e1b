"""Remainders of floats."""

from __future__ import annotations

from netfold.exporters.ncnn.builder import LayerBuilder
from netfold.exporters.ncnn.rules.pointwise import binary_layer
from netfold.ir import Value, dtypes
from netfold.ops.constants import unbroadcast
from netfold.passes.patterns import pointwise, x, y
from netfold.rewrite import Outcome, decline, rule

_FMOD = 12


@rule(pointwise("rem")(x, y))
def truncated_remainder(b: LayerBuilder, root: Value, x: Value, y: Value) -> Outcome:
    return b.broadcast(binary_layer(b, _FMOD, unbroadcast(x), unbroadcast(y)), root.shape)


@rule(pointwise("mod")(x, y))
def floored_remainder(b: LayerBuilder, x: Value, y: Value) -> Outcome:
    """One divisor more, where the signs differ."""
    if x.dtype != dtypes.FLOAT32:
        return decline("ncnn computes in float32 only")
    rest = b.pointwise("rem", x, y)
    differ = b.less(b.mul(b.pointwise("sign", rest), b.pointwise("sign", y)), 0)
    return b.add(rest, b.select(differ, y, 0))


RULES = (truncated_remainder, floored_remainder)
