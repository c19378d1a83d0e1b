"""Elementwise primitives and casts."""

from __future__ import annotations

import numpy as np

from netfold.exporters.onnx.element_types import working_type
from netfold.exporters.onnx.rules.operands import implicit
from netfold.exporters.onnx.table import exports
from netfold.exporters.onnx.writer import Writer
from netfold.ir import DType, Value, dtypes
from netfold.ops import Cast, Pointwise
from netfold.ops.arithmetic import Definition, GraphArithmetic, definitions
from netfold.ops.constants import compact_constant

_ON_BOOLS = {"not": "Not", "and": "And", "or": "Or", "xor": "Xor", "max": "Or", "min": "And"}
_COMPARISONS = {"equal": "Equal", "less": "Less", "less_equal": "LessOrEqual"}
_FIRST_BITWISE = 18
_FIRST_FULL_SHIFT_AND_MOD = 28
_FIRST_LOG1P = 29


def _spelling(function: str, dtype: DType, opset: int) -> Definition | None:
    """The function in terms of others, where this opset lacks it for the type."""
    floating = dtypes.is_float(dtype)
    if function == "expm1" and opset < _FIRST_LOG1P:  # this does not cancel near 0, and is shorter than a series
        return lambda x: (x * 0.5).call("tanh") * (x.call("exp") + 1)
    if function == "rem" and not floating and dtype.itemsize == 8:  # runtimes take it through float64
        return lambda x, y: x - x.call("div", y) * y
    is_lacking = {
        "log1p": opset < _FIRST_LOG1P,
        "trunc": True,
        "mod": floating and opset < _FIRST_FULL_SHIFT_AND_MOD,
        "neg": dtype.kind == "u",
        "not": dtypes.is_integer(dtype) and opset < _FIRST_BITWISE,
    }
    return definitions(dtype)[function] if is_lacking.get(function) else None


@exports(Pointwise)
def pointwise(w: Writer, op: Pointwise, result: Value, *operands: Value) -> str | list[str]:
    function, dtype = op.function, operands[-1].dtype
    if spell := _spelling(function, dtype, w.opset):
        wide = dtypes.FLOAT32 if dtypes.is_half(dtype) else dtype
        return w.expand(
            lambda b: b.cast(GraphArithmetic(b).spell(spell, wide, *(b.cast(value, wide) for value in operands)), dtype)
        )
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
