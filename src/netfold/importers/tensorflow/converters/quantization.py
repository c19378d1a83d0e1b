"""The ops that quantization-aware training leaves in a float graph."""

from __future__ import annotations

from netfold.importers.tensorflow.layer import Layer
from netfold.importers.tensorflow.table import converts
from netfold.ir import Value, require
from netfold.ops import GraphBuilder


def _half_up(b: GraphBuilder, x: Value) -> Value:
    return b.pointwise("floor", b.add(x, 0.5))


@converts("FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel")
def fake_quant(b: GraphBuilder, layer: Layer, x: Value, low: Value, high: Value) -> Value:
    """The range is first moved so that zero is one of its levels. An empty range gives zeros."""
    bits = layer.integer("num_bits", 8)
    require(2 <= bits <= 16, f"its num_bits must be from 2 to 16, not {bits}")
    first, last = int(layer.flag("narrow_range")), 2**bits - 1
    width = b.sub(high, low)
    scale, levels_per_unit = b.div(width, last - first), b.div(last - first, width)
    zero = _half_up(b, b.min(b.max(b.sub(first, b.div(low, scale)), first), last))
    low, high = b.mul(b.sub(first, zero), scale), b.mul(b.sub(last, zero), scale)
    steps = b.mul(b.sub(b.max(b.min(x, high), low), low), levels_per_unit)
    rounded = b.mul(_half_up(b, b.sub(steps, b.sub(zero, first))), scale)
    return b.select(b.pointwise("equal", width, 0), 0, rounded)


@converts("FakeQuantWithMinMaxArgs")
def fake_quant_by_attributes(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    return fake_quant(
        b, layer, x, b.scalar(layer.real("min", -6.0), x.dtype), b.scalar(layer.real("max", 6.0), x.dtype)
    )
