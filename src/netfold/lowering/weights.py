"""Layers whose weights are stored in a narrow type.

A matmul reads each weight once for few rows, so it keeps them narrow. A convolution's are widened at compile time.
"""

from __future__ import annotations

import numpy as np

from netfold import ops
from netfold.ir import Array, Op, Value, dtypes
from netfold.lowering.narrow import CompactMatMul
from netfold.ops import GraphBuilder
from netfold.ops.constants import constant_array, scalar_constant, unbroadcast
from netfold.ops.quantized_layers import QuantizedWeights
from netfold.ops.stored import is_stored, unpacked
from netfold.ops.windows import Windowed
from netfold.passes.patterns import Constructor, Elementwise, Gather, MatMul, w, x
from netfold.rewrite import Outcome, decline, rule, variable

NIBBLE_VALUES = 16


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
    weights = QuantizedWeights.of(w)
    scales = weights.scales_along(1) if weights else None
    if weights is None or (scales is None and not (weights.params.block_size and weights.params.axis == 0)):
        return decline("the weights are not narrow, or their scales do not go by column")
    integers, params = weights.integers, weights.params
    lowest, highest = int(integers.min()), int(integers.max())
    if scales is not None and highest - lowest >= NIBBLE_VALUES and (centred := weights.centred()).itemsize == 1:
        return b.mul(b.emit(CompactMatMul(), x, b.constant(centred)), b.constant(params.scales))
    raised = integers.view(np.uint8) - np.uint8(lowest % 256)
    by_block = map(np.atleast_2d, (lowest - params.zeros.astype(np.float32), params.scales))
    rows = (b.constant(np.broadcast_to(array, (len(array), raised.shape[1])).copy()) for array in by_block)
    return b.emit(CompactMatMul(params.block_size or len(integers)), x, b.constant(raised), *rows)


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
