"""Weights that the graph holds in a narrow type, which folding never inflates.

A matmul reads each weight once for few rows, so it keeps them narrow. A convolution's are widened at compile time.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from netfold import ops
from netfold.ir import Array, Op, Value, dtypes
from netfold.ir.interpreter import evaluate_op
from netfold.lowering.narrow import CompactMatMul
from netfold.ops import GraphBuilder
from netfold.ops.constants import constant_array, scalar_constant, unbroadcast
from netfold.ops.windows import Windowed
from netfold.passes.patterns import Constructor, Elementwise, Gather, MatMul, w, x
from netfold.rewrite import Outcome, decline, rule, variable

_UNPACKING = (ops.Elementwise, ops.Dequantize, ops.Transpose, ops.Reshape, ops.Slice, ops.Broadcast, ops.Gather)
_MOST_STEPS = 8
NIBBLE_VALUES = 16


def is_stored(value: Value, steps: int = _MOST_STEPS) -> bool:
    """Whether it is a constant that is only widened, dequantised or rearranged."""
    if constant_array(value) is not None or (isinstance(value.op, ops.Iota) and not value.op.symbols):
        return True
    unpacks = steps > 0 and isinstance(value.op, _UNPACKING) and not value.op.symbols
    return unpacks and all(is_stored(operand, steps - 1) for operand in value.operands)


def unpacked(value: Value) -> Array:
    """The elements of a stored value."""
    assert value.op
    array = constant_array(value)
    return evaluate_op(value.op, [unpacked(operand) for operand in value.operands])[0] if array is None else array


@dataclass(frozen=True)
class Quantized:
    """8-bit weights. `scales` and `zeros` have their rank, and vary along `axis` or, in blocks, along every axis."""

    steps: Array
    scales: Array
    zeros: Array
    axis: int
    block: int

    @staticmethod
    def of(value: Value) -> Quantized | None:
        op = value.op
        if isinstance(op, ops.Transpose) and (inner := Quantized.of(value.operands[0])):
            steps, scales, zeros = (array.transpose(op.order) for array in (inner.steps, inner.scales, inner.zeros))
            return Quantized(steps, scales, zeros, op.order.index(inner.axis), inner.block)
        if not isinstance(op, ops.Dequantize) or value.dtype != dtypes.FLOAT32 or 0 in value.shape:
            return None
        if value.operands[0].dtype.itemsize != 1 or not all(map(is_stored, value.operands)):
            return None
        steps, scales, zeros = map(unpacked, value.operands)
        shape = scales.shape if op.block_size else [-1 if axis == op.axis else 1 for axis in range(value.rank)]
        found = Quantized(steps, scales.reshape(shape), zeros.reshape(shape), op.axis, op.block_size)
        return found if np.isfinite(scales).all() else None

    def is_by_channel(self, axis: int) -> bool:
        return not self.block and self.scales.size in (1, self.scales.shape[axis])

    def centred(self) -> Array:
        """As int8 if they fit, and otherwise as int16."""
        if self.steps.dtype == dtypes.INT8 and not self.zeros.any():
            return self.steps
        return narrowest(self.steps.astype(np.int16) - self.zeros)


def narrowest(integers: Array) -> Array:
    """In int8 or int16 if they fit."""
    low, high = integers.min(), integers.max()
    fitting = (
        dtype for dtype in (dtypes.INT8, dtypes.INT16) if dtypes.lowest(dtype) <= low <= high <= dtypes.highest(dtype)
    )
    return integers.astype(next(fitting, integers.dtype), copy=False)


def _stored_halves(value: Value) -> Array | None:
    if isinstance(value.op, ops.Transpose):
        inner = _stored_halves(value.operands[0])
        return None if inner is None else inner.transpose(value.op.order)
    is_widened = value.op == ops.Cast(dtypes.FLOAT32) and dtypes.is_half(value.operands[0].dtype)
    return unpacked(value.operands[0]) if is_widened and is_stored(value) else None


@rule(MatMul(x, w).bind("layer"), priority=1)
def keep_matrix_narrow(b: GraphBuilder, layer: Op, x: Value, w: Value) -> Outcome:
    if type(layer) is not ops.MatMul or w.rank != 2 or 0 in w.shape:
        return decline("there is not one float matrix")
    if (halves := _stored_halves(w)) is not None:
        return b.emit(CompactMatMul(), x, b.constant(halves))
    weights = Quantized.of(w)
    if weights is None or not (weights.is_by_channel(1) or (weights.block and weights.axis == 0)):
        return decline("the weights are not narrow, or their scales do not go by column")
    lowest, highest = int(weights.steps.min()), int(weights.steps.max())
    if not weights.block and highest - lowest >= NIBBLE_VALUES and (centred := weights.centred()).itemsize == 1:
        return b.mul(b.emit(CompactMatMul(), x, b.constant(centred)), b.constant(weights.scales))
    weights = weights if weights.block else replace(weights, block=len(weights.steps))
    raised = weights.steps.view(np.uint8) - np.uint8(lowest % 256)
    by_block = (lowest - weights.zeros.astype(np.float32), weights.scales)
    rows = (b.constant(np.broadcast_to(array, (len(array), raised.shape[1])).copy()) for array in by_block)
    return b.emit(CompactMatMul(weights.block), x, b.constant(raised), *rows)


@rule(Constructor((ops.MatMul, Windowed))(x, w).bind("layer"))
def unpack_weights(b: GraphBuilder, layer: Op, x: Value, w: Value) -> Outcome:
    """Once, so that they can be packed like any others."""
    compact = unbroadcast(w)
    if constant_array(compact) is not None or not is_stored(compact):
        return decline("the weights are plain already, or computed")
    return b.emit(layer, x, b.broadcast(b.constant(unpacked(compact)), w.shape))


@rule(Gather(Elementwise().capture("table").shared(), variable("indices")).bind("gather"))
def widen_after_gather(b: GraphBuilder, root: Value, table: Value, indices: Value, gather: ops.Gather) -> Outcome:
    """Only the rows that are looked up are widened."""
    if not is_stored(table) or all(scalar_constant(operand) is not None for operand in table.operands):
        return decline("the table is computed in each run")

    def rows(operand: Value) -> Value:
        if scalar_constant(operand) is None:
            return b.emit(gather, operand, indices)
        return b.broadcast(b.reshape(unbroadcast(operand), ()), root.shape)

    assert table.op
    return b.emit(table.op, *map(rows, table.operands))


@rule(Gather(Gather(x, variable("blocks")).bind("gather").shared(), variable("indices")).bind("gather"))
def look_up_blocks_first(b: GraphBuilder, x: Value, blocks: Value, indices: Value, gather: ops.Gather) -> Outcome:
    """The scales of a table's blocks are not written out for every row."""
    if blocks.rank != 1 or not (is_stored(x) and is_stored(blocks)):
        return decline("the table is computed in each run")
    return b.emit(gather, x, b.gather(blocks, indices, 0))


TABLE_RULES = (widen_after_gather, look_up_blocks_first)
