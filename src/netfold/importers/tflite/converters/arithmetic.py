"""Elementwise arithmetic, comparisons and changes of type."""

from __future__ import annotations

import math

import numpy as np

from netfold.importers.tflite.layer import Layer
from netfold.importers.tflite.table import FIRST, NONE, converts
from netfold.ir import Value, dtypes, require
from netfold.ops import GraphBuilder, formulas


@converts("FLOOR_DIV")
def floor_divide(b: GraphBuilder, layer: Layer, x: Value, y: Value) -> Value:
    if dtypes.is_integer(x.dtype):  # a form that stays a size where the operands are sizes
        return b.div(b.sub(x, b.pointwise("mod", x, y)), y)
    return formulas.floor_divide(b, x, y)


@converts("CAST", moves=NONE)
def cast(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    return b.cast(x, layer.outputs[0].dtype)


@converts("DENSIFY", moves=NONE)
@converts("QUANTIZE", "DEQUANTIZE", moves=FIRST)
def change_storage(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    """The tensors themselves say how they are stored."""
    return x


@converts("FAKE_QUANT")
def fake_quantize(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    """Rounds to even steps over the range, which is first shifted so that zero is one of them. Halves go up."""
    low, high, bits = np.float32(layer.option("min")), np.float32(layer.option("max")), layer.option("numBits")
    require(0 < float(high) - float(low) < math.inf and 2 <= bits <= 16, f"{low} to {high} in {bits} bits has no steps")
    steps = 2**bits - 1 - bool(layer.option("narrowRange"))
    scale = (high - low) / np.float32(steps)
    require(0 < float(scale) < math.inf, f"{low} to {high} in {bits} bits has steps that float32 cannot hold")
    zero = min(max(math.floor(-low / scale + 0.5), 0), steps)
    first, last = float(-zero * scale), float((steps - zero) * scale)
    places = b.mul(b.sub(b.min(b.max(x, first), last), first), float(1 / scale))
    return b.add(b.mul(b.pointwise("floor", b.add(places, 0.5)), float(scale)), first)
