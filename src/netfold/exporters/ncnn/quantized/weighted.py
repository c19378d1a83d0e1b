"""Convolutions, products and lookups whose weights are quantized."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from netfold import ops
from netfold.exporters.ncnn.weights import FEWEST_IN_A_TABLE
from netfold.ir import Array, Op, Tensor, Value
from netfold.ops import GraphBuilder
from netfold.ops.quant_params import QuantParams
from netfold.ops.quantized_layers import QuantizedLayer, QuantizedWeights
from netfold.ops.window_forms import conv_by_groups

MOST_STEPS = 127  # ncnn's integers go from -127 to 127
_WIDE_PACK = 8
_UNIT = np.float32(1 / 128)  # counts in this unit are exact, and keep the sums within float16, where ncnn may hold them


@dataclass
class Changes:
    """The source layers whose numbers the file does not keep as they are, by the reason."""

    recalibrated: list[str] = field(default_factory=list)
    rounded_again: list[str] = field(default_factory=list)
    widened: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Int8Weights(ops.Constant):
    """Weights that are also `integers * scales`, for a layer that may round its input to 127ths of `limit`.

    `scales` has an entry for each output channel. A rule that knows nothing of this reads the floats, which is right.
    """

    integers: Tensor
    scales: Tensor
    limit: float


def weighted(
    b: GraphBuilder, op: Op, x: Value, params: QuantParams | None, layer: QuantizedLayer, changes: Changes
) -> Value | None:
    """`op` on `x`, which was quantized by `params`. None where the weights are best written out as they are."""
    counts, scales = layer.weights.centred().astype(np.int16), layer.scales
    if (scales < 0).any():
        return None
    if params and not isinstance(op, ops.ConvTranspose) and counts.ndim <= 4 and layer.sums_fit(MOST_STEPS):
        # ncnn's 127 stands for the farther bound. Of symmetric parameters, only the step at -128 is lost.
        low, high = params.bounds
        if not params.is_symmetric:
            changes.recalibrated.append(b.origin)
        limit = high if params.is_symmetric else max(-low, high)
        return _int8(b, op, x, limit, *_symmetric(b, counts, scales, layer.axis, changes))
    if counts.size < FEWEST_IN_A_TABLE or _is_uniform(scales):
        return None
    return _scaled(b, op, b.emit(op, x, b.constant(counts * _UNIT)), scales / _UNIT)


def looked_up(b: GraphBuilder, op: ops.Gather, weights: QuantizedWeights, indices: Value) -> Value | None:
    """Embed has one scale, so those of the rows are looked up too, and those of the columns follow it."""
    if op.axis or weights.integers.ndim != 2 or not weights.integers.size:
        return None
    counts, rows, columns = weights.centred().astype(np.float32), weights.scales_along(0), weights.scales_along(1)
    scales = columns if rows is None else rows
    if scales is None:
        return None
    unit = scales.flat[0] if _is_uniform(scales) else _UNIT
    if unit > 0 and counts.min() >= -MOST_STEPS - 1 and counts.max() <= MOST_STEPS:
        table = _weights(b, counts.astype(np.int8), np.full((1, 1), unit), 0.0)
    else:
        table = b.constant(counts * unit)
    found = b.emit(op, table, indices)
    if _is_uniform(scales):
        return found
    factors = b.constant(scales / unit)
    return b.mul(found, b.reshape(factors, (scales.size,)) if rows is None else b.emit(op, factors, indices))


def _is_uniform(scales: Array) -> bool:
    return bool((scales == scales.flat[0]).all())


def _symmetric(b: GraphBuilder, counts: Array, scales: Array, axis: int, changes: Changes) -> tuple[Array, Array]:
    """Integers within ±127, and positive scales. Only a channel that exceeds that is rounded again."""
    counts, scales = np.where(scales > 0, counts, 0), np.where(scales > 0, scales, np.float32(1))
    most = np.abs(counts).max(tuple(at for at in range(counts.ndim) if at != axis), keepdims=True)
    if most.max() <= MOST_STEPS:
        return counts.astype(np.int8), scales
    changes.rounded_again.append(b.origin)
    stretch = np.maximum(most / MOST_STEPS, 1).astype(np.float32)
    return np.rint(counts / stretch).astype(np.int8), scales * stretch


def _int8(b: GraphBuilder, op: Op, x: Value, limit: float, integers: Array, scales: Array) -> Value:
    if isinstance(op, ops.Conv) and x.rank == 3:  # only the convolutions of two axes have int8
        flat = op.with_height()
        return b.squeeze(_int8(b, flat, b.unsqueeze(x, [2]), limit, integers[:, :, None], scales[:, :, None]), [2])
    if isinstance(op, ops.Conv) and op.groups > 1 and len(integers) // op.groups % _WIDE_PACK == 0:
        # With AVX, ncnn's int8 layer garbles such groups: they pack their results more widely than it reads them.
        parts = zip(np.split(integers, op.groups), np.split(scales, op.groups))
        return conv_by_groups(b, op, x, [_weights(b, *part, limit) for part in parts])
    if isinstance(op, ops.Conv) and op.groups > 1 and not all(map(_is_uniform, scales.reshape(op.groups, -1))):
        # ncnn has one scale for each group.
        return _scaled(b, op, _int8(b, op, x, limit, integers, np.full_like(scales, _UNIT)), scales / _UNIT)
    return b.emit(op, x, _weights(b, integers, scales, limit))


def _weights(b: GraphBuilder, integers: Array, scales: Array, limit: float) -> Value:
    return b.emit(Int8Weights(Tensor(integers * scales), Tensor(integers), Tensor(scales.ravel()), limit))


def _scaled(b: GraphBuilder, op: Op, result: Value, scales: Array) -> Value:
    trailing = 0 if isinstance(op, ops.MatMul) else result.rank - 2
    return b.mul(result, b.constant(scales.reshape(-1, *(1,) * trailing)))
