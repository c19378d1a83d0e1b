"""Ops that make a tensor from numbers and sizes, or draw one."""

from __future__ import annotations

import numpy as np

from netfold.importers import idioms
from netfold.importers.torch.converters.operands import (
    aten,
    typed,
)
from netfold.importers.torch.table import Call, converts
from netfold.ir import Dim, DType, Expr, Shape, Value, dtypes
from netfold.ops import (
    GraphBuilder,
    Random,
    TopK,
)
from netfold.ops.builder import Operand
from netfold.ops.random import Distribution


@converts("aten.full")
def full(b: GraphBuilder, call: Call, shape: Shape, number: Operand, *, dtype: DType | None = None) -> Value:
    return b.broadcast(typed(b, number, call.dtype), shape)


@converts("aten.full_like", "aten.fill")
def full_like(b: GraphBuilder, call: Call, x: Value, number: Operand, *, dtype: DType | None = None) -> Value:
    return full(b, call, x.shape, number)


@converts("aten.zeros", "aten.ones")
def zeros_or_ones(b: GraphBuilder, call: Call, shape: Shape, *, dtype: DType | None) -> Value:
    return full(b, call, shape, int(call.op == "ones"))


@converts("aten.scalar_tensor")
def scalar(b: GraphBuilder, call: Call, number: Operand, *, dtype: DType | None) -> Value:
    return typed(b, number, call.dtype)


@converts("aten.empty.memory_format", "aten.empty_strided", "aten.empty_permuted")
def empty(b: GraphBuilder, call: Call, shape: Shape, *layout: Shape, dtype: DType | None) -> Value:
    return full(b, call, shape, 0)


@converts("aten.arange")
def arange(b: GraphBuilder, call: Call, *numbers: Operand, dtype: DType | None) -> Value:
    given = (0, numbers[0], 1) if len(numbers) == 1 else (*numbers, 1)[:3]
    bounds = [x if isinstance(x, Value) else b.sizes(x) if isinstance(x, Expr) else b.constant(x) for x in given]
    return idioms.arange(b, bounds, call.dtype, dtypes.FLOAT64)


@converts(*aten("rand", "randn", "rand_like", "randn_like"))
def draw(b: GraphBuilder, call: Call, like: Value | Shape, *, dtype: DType | None) -> Value:
    distribution: Distribution = "normal" if call.op.startswith("randn") else "uniform"
    wide = dtypes.FLOAT32 if dtypes.is_half(call.dtype) else call.dtype
    drawn = b.cast(
        b.emit(Random(distribution, like.shape if isinstance(like, Value) else tuple(like), wide)), call.dtype
    )
    if distribution == "normal" or wide == call.dtype:
        return drawn
    return b.min(
        drawn, b.constant(np.nextafter(np.ones((), call.dtype), np.zeros((), call.dtype)))
    )  # rounding may reach 1


@converts("aten.randperm")
def permutation(b: GraphBuilder, call: Call, count: Dim, *, dtype: DType | None) -> Value:
    _, places = b.emit_all(TopK(0, count), b.emit(Random("uniform", (count,), dtypes.FLOAT64)))
    return b.cast(places, call.dtype)
