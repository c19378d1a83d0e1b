"""Finds DynamicQuantizeLinear again in the arithmetic that defines it, since runtimes fuse only the op itself."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from netfold.exporters.onnx.table import exports
from netfold.exporters.onnx.writer import Writer
from netfold.ir import Value, dtypes
from netfold.ops import Cast, Pointwise, Quantize, Reduce
from netfold.passes.patterns import Clip, Div, Equal, Mul, Relu, Reshape, Select, Sub, pointwise, x
from netfold.rewrite.patterns import Apply, Match, Pattern


def _bare(pattern: Pattern) -> Pattern:
    return pattern | Reshape(pattern)


def _extreme(kind: str) -> Pattern:
    return _bare(Apply(Reduce, (x,), {"kind": kind}))


_low = _bare(Clip(_extreme("min"), parameters=(-np.inf, 0)))
_range = _bare(Sub(_bare(Relu(_extreme("max")) | Clip(_extreme("max"), parameters=(0, np.inf))), _low))
_scale = _bare(Select(_bare(Equal(_range, 0)), 1, _bare(Mul(_range, 1 / 255))))
_zero = _bare(pointwise("round")(_bare(Clip(_bare(Sub(0, _bare(Div(_low, _scale)))), parameters=(0, 255)))))


def _source(pattern: Pattern, value: Value) -> Value | None:
    """The float32 tensor whose whole range, widened to hold 0, gives this scalar."""
    found: Iterator[Value] = (match.captures["x"] for match in pattern.match(value, Match()))
    return next((x for x in found if x.dtype == dtypes.FLOAT32), None)


def _results(w: Writer, x: Value) -> list[str]:
    if x not in w.dynamically_quantized:
        w.dynamically_quantized[x] = w.nodes("DynamicQuantizeLinear", 3, w[x])
    return w.dynamically_quantized[x]


@exports(Pointwise, first=True)
def dynamic_scale(w: Writer, op: Pointwise, result: Value, *operands: Value) -> str | None:
    x = None if result.rank else _source(_scale, result)
    return _results(w, x)[1] if x else None


@exports(Cast, first=True)
def dynamic_zero(w: Writer, op: Cast, result: Value, operand: Value) -> str | None:
    x = None if result.rank or op.dtype != dtypes.UINT8 else _source(_zero, operand)
    return _results(w, x)[2] if x else None


@exports(Quantize, first=True)
def dynamic_codes(w: Writer, op: Quantize, result: Value, x: Value, scale: Value, zero: Value) -> str | None:
    codes, *parameters = w.dynamically_quantized.get(x, [""])
    return codes if parameters == [w[scale], w[zero]] else None
