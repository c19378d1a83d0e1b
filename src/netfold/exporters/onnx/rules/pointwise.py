"""Elementwise primitives and casts."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from netfold.exporters.onnx.element_types import working_type
from netfold.exporters.onnx.rules.operands import implicit
from netfold.exporters.onnx.table import exports
from netfold.exporters.onnx.writer import Writer
from netfold.ir import Value, dtypes
from netfold.ops import Cast, GraphBuilder, Pointwise
from netfold.ops.constants import compact_constant

_ON_BOOLS = {"not": "Not", "and": "And", "or": "Or", "xor": "Xor", "max": "Or", "min": "And"}
_COMPARISONS = {"equal": "Equal", "less": "Less", "less_equal": "LessOrEqual"}
_FIRST_BITWISE = 18
_FIRST_FULL_SHIFT_AND_MOD = 28
_FIRST_LOG1P = 29


def _expm1(b: GraphBuilder, x: Value) -> Value:
    """tanh(x / 2) * (exp(x) + 1), which does not cancel near 0."""
    return b.mul(b.pointwise("tanh", b.mul(x, 0.5)), b.add(b.pointwise("exp", x), 1))


def _log1p(b: GraphBuilder, x: Value) -> Value:
    """log(u) * x / (u - 1) with u = 1 + x, in which the rounding of u cancels."""
    u = b.add(x, 1)
    plain = b.max(b.pointwise("equal", u, 1), b.pointwise("equal", u, math.inf))
    return b.select(plain, x, b.mul(b.pointwise("log", u), b.div(x, b.sub(u, 1))))


def _trunc(b: GraphBuilder, x: Value) -> Value:
    return b.mul(b.pointwise("sign", x), b.pointwise("floor", b.pointwise("abs", x)))


def _float_mod(b: GraphBuilder, x: Value, y: Value) -> Value:
    rest = b.pointwise("rem", x, y)
    return b.select(b.less(b.mul(b.pointwise("sign", rest), b.pointwise("sign", y)), 0), b.add(rest, y), rest)


def _spelling(function: str, x: Value, opset: int) -> Callable[..., Value] | None:
    """The function in terms of others, where this opset lacks it for the type of `x`."""
    floating = dtypes.is_float(x.dtype)
    if function in ("expm1", "log1p") and opset < _FIRST_LOG1P:
        return _expm1 if function == "expm1" else _log1p
    if function == "trunc":
        return _trunc
    if function == "mod" and floating and opset < _FIRST_FULL_SHIFT_AND_MOD:
        return _float_mod
    if function == "rem" and not floating and x.dtype.itemsize == 8:  # runtimes take it through float64
        return lambda b, x, y: b.sub(x, b.mul(b.div(x, y), y))
    if function == "neg" and x.dtype.kind == "u":
        return lambda b, x: b.sub(0, x)
    if function == "not" and dtypes.is_integer(x.dtype) and opset < _FIRST_BITWISE:
        return lambda b, x: b.sub(-1 if x.dtype.kind == "i" else dtypes.highest(x.dtype), x)
    return None


@exports(Pointwise)
def pointwise(w: Writer, op: Pointwise, result: Value, *operands: Value) -> str | list[str]:
    function, dtype = op.function, operands[-1].dtype
    if spell := _spelling(function, operands[-1], w.opset):
        wide = dtypes.FLOAT32 if dtypes.is_half(dtype) else dtype
        return w.expand(lambda b: b.cast(spell(b, *(b.cast(value, wide) for value in operands)), dtype))
    if function == "not" and operands[0].op == Pointwise("equal"):
        left, right = operands[0].operands
        if left is right and dtypes.is_float(left.dtype):
            return w.node("IsNaN", w.widened("IsNaN", left))
    tensors = implicit(w, operands)
    if function == "select":
        working = working_type("Where", w.opset, dtype)
        return w.cast(
            w.node("Where", tensors[0], *(w.cast(each, dtype, working) for each in tensors[1:])), working, dtype
        )
    if function in _COMPARISONS:
        working = working_type(_COMPARISONS[function], w.opset, dtype)
        return w.node(_COMPARISONS[function], *(w.cast(tensor, dtype, working) for tensor in tensors))
    if dtype == dtypes.BOOL:
        return w.node(_ON_BOOLS[function], *tensors)
    if function in ("not", "and", "or", "xor"):
        w.require_opset(_FIRST_BITWISE, f"the bitwise {function} of layer {w.origin!r}")
        return w.node("Bitwise" + function.title(), *tensors)
    if function in ("shift_left", "shift_right"):
        return _shift(w, function.removeprefix("shift_").upper(), operands[1], *tensors)
    if function == "rem":
        return w.compute("Mod", dtype, tensors, fmod=1)
    return w.compute(function.capitalize(), dtype, tensors)


def _shift(w: Writer, direction: str, counts: Value, x: str, count: str) -> str:
    """Older opsets shift only unsigned types, and say nothing of a count beyond the width."""
    if w.opset >= _FIRST_FULL_SHIFT_AND_MOD:
        return w.node("BitShift", x, count, direction=direction)
    dtype, known = counts.dtype, compact_constant(counts)
    unsigned, width = np.dtype(f"u{dtype.itemsize}"), 8 * dtype.itemsize
    # A negative number shifts right as the complement of its shifted complement, and -1 - x is that complement.
    negative = ""
    if dtype.kind == "i" and direction == "RIGHT":
        negative = w.cast(w.node("Less", x, w.constant(0, dtype)), dtypes.BOOL, dtype)
        sign = w.compute("Sub", dtype, (w.constant(1, dtype), w.compute("Add", dtype, (negative, negative))))
        x = w.compute("Sub", dtype, (w.compute("Mul", dtype, (x, sign)), negative))
    count = w.cast(count, dtype, unsigned)
    bits = w.node("BitShift", w.cast(x, dtype, unsigned), count, direction=direction)
    if known is None or not ((known >= 0) & (known < width)).all():
        inside = w.cast(w.node("Less", count, w.constant(width, unsigned)), dtypes.BOOL, unsigned)
        bits = w.compute("Mul", unsigned, (bits, inside))
    shifted = w.cast(bits, unsigned, dtype)
    return w.compute("Sub", dtype, (w.compute("Mul", dtype, (shifted, sign)), negative)) if negative else shifted


@exports(Cast)
def cast(w: Writer, op: Cast, result: Value, x: Value) -> str:
    """ONNX leaves a float beyond an integer's range undefined. Narrow types meet such floats, so those saturate."""
    if not (dtypes.is_float(x.dtype) and dtypes.is_integer(op.dtype) and op.dtype.itemsize <= 2):
        return w.cast(w[x], x.dtype, op.dtype)
    wide = dtypes.FLOAT32 if dtypes.is_half(x.dtype) else x.dtype
    limits = (w.constant(limit, wide) for limit in (dtypes.lowest(op.dtype), dtypes.highest(op.dtype)))
    return w.cast(w.node("Clip", w.cast(w[x], x.dtype, wide), *limits), wide, op.dtype)
