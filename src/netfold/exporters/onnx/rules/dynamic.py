"""Finds DynamicQuantizeLinear again in the arithmetic that defines it, since runtimes fuse only the op itself."""

from __future__ import annotations

import numpy as np

from netfold.exporters.onnx.table import exports
from netfold.exporters.onnx.writer import Writer
from netfold.ir import Value, dtypes
from netfold.ops import Activation, Cast, Pointwise, Quantize, Reduce, Reshape
from netfold.ops.constants import scalar_constant
from netfold.passes.algebra import clip_limits

_STEP = float(np.float32(1 / 255))


def _bare(value: Value) -> Value:
    return _bare(value.operands[0]) if isinstance(value.op, Reshape) else value


def _arguments(value: Value, function: str) -> list[Value]:
    value = _bare(value)
    return list(map(_bare, value.operands)) if value.op == Pointwise(function) else []


def _clipped(value: Value, low: float, high: float) -> Value | None:
    op = value.op
    is_clip = (
        isinstance(op, Activation) and op.function in ("relu", "clip") and clip_limits(op, value.dtype) == (low, high)
    )
    return _bare(value.operands[0]) if is_clip else None


def _extreme_of(value: Value | None, kind: str) -> Value | None:
    is_whole = value is not None and isinstance(value.op, Reduce) and value.op.kind == kind and value.type.size == 1
    return value.operands[0] if value and is_whole else None


def _range_of(scale: Value) -> tuple[Value, Value] | None:
    """x and low, if `scale` is (high - low) / 255, or 1 where they are equal, for x's range widened to hold 0."""
    match _arguments(scale, "select"):
        case [test, one, step] if scalar_constant(one) == 1 and scale.dtype == dtypes.FLOAT32:
            tested, scaled = _arguments(test, "equal"), _arguments(step, "mul")
        case _:
            return None
    if not tested or not scaled or tested[0] is not scaled[0] or not (ends := _arguments(tested[0], "sub")):
        return None
    x = _extreme_of(_clipped(ends[0], 0, np.inf), "max")
    if x is None or x is not _extreme_of(_clipped(ends[1], -np.inf, 0), "min"):
        return None
    return (x, ends[1]) if (scalar_constant(tested[1]), scalar_constant(scaled[1])) == (0, _STEP) else None


def _centred_by(zero: Value) -> Value | None:
    """x, if `zero` is round(-low / scale) as uint8 for its range."""
    rounded = _arguments(zero.operands[0], "round") if zero.op == Cast(dtypes.UINT8) else []
    negated = _clipped(rounded[0], 0, 255) if rounded else None
    match _arguments(negated, "sub") if negated else []:
        case [origin, quotient] if scalar_constant(origin) == 0 and (parts := _arguments(quotient, "div")):
            found = _range_of(parts[1])
            return found[0] if found and found[1] is parts[0] else None
    return None


def _results(w: Writer, x: Value) -> list[str]:
    if x not in w.dynamically_quantised:
        w.dynamically_quantised[x] = w.nodes("DynamicQuantizeLinear", 3, w[x])
    return w.dynamically_quantised[x]


@exports(Pointwise, first=True)
def dynamic_scale(w: Writer, op: Pointwise, result: Value, *operands: Value) -> str | None:
    found = None if result.rank else _range_of(result)
    return _results(w, found[0])[1] if found else None


@exports(Cast, first=True)
def dynamic_zero(w: Writer, op: Cast, result: Value, operand: Value) -> str | None:
    x = None if result.rank else _centred_by(result)
    return _results(w, x)[2] if x else None


@exports(Quantize, first=True)
def dynamic_codes(w: Writer, op: Quantize, result: Value, x: Value, scale: Value, zero: Value) -> str | None:
    codes, *parameters = w.dynamically_quantised.get(x, [""])
    return codes if parameters == [w[scale], w[zero]] else None
