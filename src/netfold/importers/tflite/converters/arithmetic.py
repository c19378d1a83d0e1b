"""Elementwise arithmetic, comparisons and changes of type."""

from __future__ import annotations

import math
from functools import reduce

import numpy as np

from netfold.importers.tflite.converters.activations import fused
from netfold.importers.tflite.layer import Layer
from netfold.importers.tflite.table import FIRST, NONE, converts
from netfold.ir import Value, dtypes, require
from netfold.ops import GraphBuilder, formulas
from netfold.ops.operands import placed

_UNARY = {name: name.lower() for name in ("ABS", "CEIL", "COS", "EXP", "FLOOR", "LOG", "NEG", "ROUND", "SIGN")}
_UNARY |= {"SIN": "sin", "SQRT": "sqrt", "RSQRT": "rsqrt", "SQUARE": "square", "LOGICAL_NOT": "not"}
_BINARY = {name: name.lower() for name in ("ADD", "SUB", "MUL", "DIV", "POW", "EQUAL", "LESS", "LESS_EQUAL")}
_BINARY |= {"MAXIMUM": "max", "MINIMUM": "min", "FLOOR_MOD": "mod", "LOGICAL_AND": "and", "LOGICAL_OR": "or"}
_BINARY |= {name: name.lower() for name in ("GREATER", "GREATER_EQUAL", "NOT_EQUAL", "SQUARED_DIFFERENCE", "ATAN2")}
_BINARY |= {"BITWISE_XOR": "xor", "RIGHT_SHIFT": "clamped_shift_right"}


@converts(*_UNARY)
def unary(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    return formulas.apply(b, _UNARY[layer.name], x)


@converts(*_BINARY)
def binary(b: GraphBuilder, layer: Layer, x: Value, y: Value) -> Value:
    return fused(b, layer, formulas.apply(b, _BINARY[layer.name], x, y))


@converts("FLOOR_DIV")
def floor_divide(b: GraphBuilder, layer: Layer, x: Value, y: Value) -> Value:
    if dtypes.is_integer(x.dtype):  # a form that stays a size where the operands are sizes
        return b.div(b.sub(x, b.pointwise("mod", x, y)), y)
    return formulas.floor_divide(b, x, y)


@converts("ADD_N")
def add_all(b: GraphBuilder, layer: Layer, first: Value, *rest: Value) -> Value:
    return reduce(b.add, rest, first)


@converts("SELECT", "SELECT_V2", moves=slice(1, 3))
def select(b: GraphBuilder, layer: Layer, condition: Value, chosen: Value, otherwise: Value) -> Value:
    """In the first version, a vector chooses along the first axis."""
    by_rows = layer.name == "SELECT" and condition.rank == 1 < chosen.rank
    return b.select(placed(b, condition, 0, chosen) if by_rows else condition, chosen, otherwise)


@converts("CAST", moves=NONE)
def cast(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    return b.cast(x, layer.outputs[0].dtype)


@converts("BITCAST", moves=NONE, limits="types of the same width")
def bit_cast(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    return formulas.bit_cast(b, x, layer.outputs[0].dtype)


@converts("DENSIFY", moves=NONE)
@converts("QUANTIZE", "DEQUANTIZE", moves=FIRST)
def change_storage(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    """The tensors themselves say how they are stored."""
    return x


@converts("FAKE_QUANT")
def fake_quantize(b: GraphBuilder, layer: Layer, x: Value) -> Value:
    """Rounds to a grid over the range, which is first shifted so that zero lies on the grid. Halves go up."""
    low, high, bits = np.float32(layer.option("min")), np.float32(layer.option("max")), layer.option("numBits")
    require(0 < float(high) - float(low) < math.inf and 2 <= bits <= 16, f"{low} to {high} in {bits} bits is no grid")
    steps = 2**bits - 1 - bool(layer.option("narrowRange"))
    scale = (high - low) / np.float32(steps)
    require(0 < float(scale) < math.inf, f"{low} to {high} in {bits} bits has steps that float32 cannot hold")
    zero = min(max(math.floor(-low / scale + 0.5), 0), steps)
    first, last = float(-zero * scale), float((steps - zero) * scale)
    places = b.mul(b.sub(b.min(b.max(x, first), last), first), float(1 / scale))
    return b.add(b.mul(b.pointwise("floor", b.add(places, 0.5)), float(scale)), first)
