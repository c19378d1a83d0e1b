"""Norms with their gain and shift, and softmaxes."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from netfold import ops
from netfold.exporters.ncnn.builder import LayerBuilder, fixed, weight
from netfold.exporters.ncnn.layer import Parameter, Weight
from netfold.ir import Array, Shape, Value, dims
from netfold.ops.constants import compact_constant
from netfold.passes.numbers import array_of
from netfold.passes.patterns import Add, LayerNorm, LogSoftmax, Mul, RmsNorm, Softmax, constant, x
from netfold.rewrite import Outcome, Readers, decline, rule

Norm = ops.LayerNorm | ops.RmsNorm

_layer_norm = LayerNorm(x).bind("norm")
_gained = Mul(_layer_norm | RmsNorm(x).bind("norm"), constant("gain"))
_shifted = Add(Mul(_layer_norm, constant("gain")) | _layer_norm, constant("shift"))


@rule(_layer_norm, priority=2)
def norm_of_one_element(b: LayerBuilder, x: Value, norm: ops.LayerNorm) -> Outcome:
    """ncnn scales before it subtracts the mean, which leaves a rounding of x / sqrt(epsilon) in place of 0."""
    if norm.epsilon <= 0 or any(x.shape[axis] != 1 for axis in norm.axes):
        return decline("it may have a variance")
    return b.sub(x, x)


@rule(_shifted | _gained, priority=1)
def affine_norm(
    b: LayerBuilder, root: Value, readers: Readers, x: Value, norm: Norm, gain: Value | None, shift: Value | None
) -> Outcome:
    """The gain and the shift go by the normalised elements in a layer norm, and by channel in a group norm."""
    if shift is None and isinstance(norm, ops.LayerNorm) and _shift_follows(root, readers):
        return decline("the shift is still to come")
    arrays = [np.ones((1,) * x.rank) if gain is None else array_of(gain)]
    if isinstance(norm, ops.LayerNorm):
        arrays.append(np.zeros((1,) * x.rank) if shift is None else array_of(shift))
    varying = {axis for array in arrays for axis, size in enumerate(array.shape) if size != 1}
    if not norm.axes:
        return decline("the norm has no axes")
    by_element = varying <= set(norm.axes) and dims.static(x.shape[axis] for axis in norm.axes) is not None
    if by_element and (x.rank - 1 in varying or not _is_group_norm(b, x, norm, varying)):
        return _along_rows(b, x, norm.axes, lambda rows: _row_norm(b, rows, norm, _spread(arrays, x.shape, norm.axes)))
    if not _is_group_norm(b, x, norm, varying):
        return decline("the gain and the shift go neither by element nor by channel")
    return _group_norm(b, x, norm, arrays, max(norm.axes[0], max(varying, default=0) + 1))


def _shift_follows(value: Value, readers: Readers) -> bool:
    nodes = list(readers(value))
    adds = len(nodes) == 1 and nodes[0].op == ops.Pointwise("add")
    return adds and any(compact_constant(operand) is not None for operand in nodes[0].inputs)


def _is_group_norm(b: LayerBuilder, x: Value, norm: Norm, varying: set[int]) -> bool:
    """Whether the axes are the batch, the groups, and then all that is normalised."""
    first = norm.axes[0]
    if not isinstance(norm, ops.LayerNorm) or first == 0 or norm.axes != tuple(range(first, x.rank)):
        return False
    channels = x.shape[b.is_batch(x.shape[0]) : max(first, max(varying, default=0) + 1)]
    return not (b.is_batch(x.shape[0]) and 0 in varying) and dims.static(channels) is not None


def _spread(arrays: list[Array], shape: Shape, axes: tuple[int, ...]) -> list[Weight]:
    sizes = fixed((size if axis in axes else 1 for axis, size in enumerate(shape)), "the size of a gain")
    return [weight(np.broadcast_to(array, sizes).ravel()) for array in arrays]


def _group_norm(b: LayerBuilder, x: Value, norm: Norm, arrays: list[Array], end: int) -> Value:
    """The axes from the batch up to `end` make the channels."""
    start = int(b.is_batch(x.shape[0]))
    counts = (dims.product(x.shape[start:last]) for last in (norm.axes[0], end))
    (groups, channels), rest = fixed(counts, "the number of channels"), x.shape[end:]
    blob = b.reshape(x, (dims.product(x.shape[:start]), channels, *(rest if len(rest) < 4 else [dims.product(rest)])))
    weights, epsilon = _spread(arrays, x.shape, tuple(range(start, end))), float(norm.epsilon)
    if groups == channels and blob.rank > 3:
        result = b.layer("InstanceNorm", [blob], blob.shape, {0: channels, 1: epsilon, 2: int(bool(weights))}, weights)
    else:
        parameters: dict[int, Parameter] = {0: groups, 1: channels, 2: epsilon, 3: int(bool(weights))}
        result = b.layer("GroupNorm", [blob], blob.shape, parameters, weights)
    return b.reshape(result, x.shape)


def _along_rows(b: LayerBuilder, x: Value, axes: tuple[int, ...], apply: Callable[[Value], Value]) -> Value:
    """Applies a function of a tensor's last axis to `axes`, which are moved there and joined."""
    others = [axis for axis in range(x.rank) if axis not in axes]
    order = [*others, *axes]
    moved = b.transpose(x, order)
    rows = b.reshape(moved, (*moved.shape[: len(others)], dims.product(moved.shape[len(others) :])))
    return b.transpose(b.reshape(apply(rows), moved.shape), map(order.index, range(x.rank)))


def _row_norm(b: LayerBuilder, rows: Value, norm: Norm, weights: list[Weight]) -> Value:
    """ncnn tells the axes by their size, unless the blob has only two."""
    length = rows.shape[-1]
    shape = b.form(rows.shape, busy=[rows.rank - 1]).of(rows.shape)
    if not isinstance(length, int) and len(shape) > 3:
        shape = (shape[0], dims.product(shape[1:-1]), length)
    parameters: dict[int, Parameter] = {0: length if isinstance(length, int) else 0, 1: float(norm.epsilon)}
    kind = "LayerNorm" if isinstance(norm, ops.LayerNorm) else "RMSNorm"
    result = b.layer(kind, [b.reshape(rows, shape)], shape, parameters | {2: int(bool(weights))}, weights)
    return b.reshape(result, rows.shape)


@rule(_layer_norm | RmsNorm(x).bind("norm"))
def plain_norm(b: LayerBuilder, x: Value, norm: Norm) -> Outcome:
    if len(norm.axes) > 1 and _is_group_norm(b, x, norm, set()):
        return _group_norm(b, x, norm, [], norm.axes[0])
    return _along_rows(b, x, norm.axes, lambda rows: _row_norm(b, rows, norm, []))


def _softmax(b: LayerBuilder, x: Value, axis: int) -> Value:
    form = b.form(x.shape, busy=[axis])
    blob = b.reshape(x, form.of(x.shape))
    return b.reshape(b.layer("Softmax", [blob], blob.shape, {0: form.axis(axis), 1: 1}), x.shape)


@rule(Softmax(x).bind("op"))
def softmax(b: LayerBuilder, x: Value, op: ops.Softmax) -> Outcome:
    if len(op.axes) == 1:
        return _softmax(b, x, op.axes[0])
    return _along_rows(b, x, op.axes, lambda rows: _softmax(b, rows, rows.rank - 1))


@rule(LogSoftmax(x).bind("op"))
def log_softmax(b: LayerBuilder, x: Value, op: ops.LogSoftmax) -> Outcome:
    """The log of a Softmax layer would be minus infinity wherever that underflows."""
    shifted = b.sub(x, b.reduce("max", x, op.axes))
    return b.sub(shifted, b.pointwise("log", b.reduce("sum", b.pointwise("exp", shifted), op.axes)))


PATTERNS = (norm_of_one_element, affine_norm)
RULES = (plain_norm, softmax, log_softmax)
