"""Eliminating pads: into the op that reads them, and into a neighbouring pad or slice."""

from __future__ import annotations

from dataclasses import replace
from typing import TypeVar

from netfold import ops
from netfold.ir import Dim, Value, dims, dtypes
from netfold.ops import GraphBuilder
from netfold.ops.movement import Padding
from netfold.ops.slicing import cropped
from netfold.ops.windows import Windowed
from netfold.passes.algebra import clip_limits
from netfold.passes.borders import every_window, misses_border, never_only_border, reads_nothing_new
from netfold.passes.patterns import AveragePool, Conv, MaxPool, Pad, Slice, w, x
from netfold.rewrite import Outcome, decline, rule

W = TypeVar("W", bound=Windowed)

_NEVER_NEGATIVE = frozenset({"sigmoid", "hard_sigmoid", "softplus", "exp", "abs"})
_NOT_SPATIAL = decline("the pad reaches the batch or channel axis, or the sign of an amount is unknown")


def _added(first: Padding, second: Padding) -> Padding:
    return tuple((one[0] + other[0], one[1] + other[1]) for one, other in zip(first, second))


def _grows(amount: Dim) -> bool:
    return dims.provably_at_most(0, amount)


def _crops(amount: Dim) -> bool:
    return dims.provably_at_most(amount, 0)


def _spatial_border(pad: ops.Pad, op: Windowed) -> ops.Pad | None:
    """What `pad` does after it has cropped, if that is confined to the spatial axes."""
    border = replace(pad, amounts=pad.borders)
    signs_known = all(_grows(amount) or _crops(amount) for pair in pad.amounts for amount in pair)
    return border if signs_known and border.grows_only(op.spatial_axes) else None


def _absorbing(op: W, border: ops.Pad) -> W:
    return replace(op, padding=_added(op.padding, border.amounts[2:]))


def _fills_with(pad: ops.Pad, value: float) -> bool:
    return pad.mode == "constant" and pad.value == value


_padded = Pad(x).bind("pad").shared()


@rule(Conv(_padded, w).bind("conv"))
def fold_pad_into_conv(b: GraphBuilder, x: Value, w: Value, pad: ops.Pad, conv: ops.Conv) -> Outcome:
    """A zero border on the spatial axes is what the convolution's own padding reads. A crop stays, as a slice."""
    border, kept = _spatial_border(pad, conv), cropped(b, x, pad)
    if border is None:
        return _NOT_SPATIAL
    if not (_fills_with(border, 0) or every_window(misses_border, kept.shape, border, conv, w.shape[2:])):
        return decline("the convolution reads a border that is not zero")
    return b.emit(_absorbing(conv, border), kept, w)


@rule(AveragePool(_padded).bind("pool"))
def fold_pad_into_average_pool(b: GraphBuilder, x: Value, pad: ops.Pad, pool: ops.Pool) -> Outcome:
    """Explicit zeros count in the divisor, whether or not the pool's own padding around them does."""
    border, kept = _spatial_border(pad, pool), cropped(b, x, pad)
    if border is None:
        return _NOT_SPATIAL
    if not (_fills_with(border, 0) or every_window(misses_border, kept.shape, border, pool, pool.window)):
        return decline("the pool reads a border that is not zero")
    return b.emit(replace(_absorbing(pool, border), counted=_added(pool.counted, border.amounts[2:])), kept)


def _lower_bound(value: Value) -> float:
    """No element is less than this, though one may be NaN."""
    while isinstance(value.op, ops.Reshape | ops.Transpose | ops.Slice | ops.Assume):
        (value,) = value.operands
    op = value.op
    if isinstance(op, ops.Activation) and op.function in ("relu", "clip"):
        return clip_limits(op, value.dtype)[0]
    return 0 if op and op.label in _NEVER_NEGATIVE and dtypes.is_float(value.dtype) else dtypes.lowest(value.dtype)


@rule(MaxPool(_padded).bind("pool"))
def fold_pad_into_max_pool(b: GraphBuilder, x: Value, pad: ops.Pad, pool: ops.Pool) -> Outcome:
    """The pool's own padding never wins, so the border must not either.

    It cannot if it is the lowest value, if it repeats what the window holds anyway (an edge pad, usually), or if it is
    no greater than any element and shares each window with one (zeros after a relu).
    """
    border, kept = _spatial_border(pad, pool), cropped(b, x, pad)
    if border is None:
        return _NOT_SPATIAL
    loses = never_only_border if border.mode == "constant" and border.value <= _lower_bound(x) else reads_nothing_new
    if not (_fills_with(border, dtypes.lowest(x.dtype)) or every_window(loses, kept.shape, border, pool, pool.window)):
        return decline("the border can win a maximum")
    return b.emit(_absorbing(pool, border), kept)


@rule(Pad(x).bind("pad"))
def crop_as_slice(b: GraphBuilder, x: Value, pad: ops.Pad) -> Outcome:
    if not all(_crops(amount) for pair in pad.amounts for amount in pair):
        return decline("the pad may add a border")
    return cropped(b, x, pad)


def _amounts_add_up(size: Dim, first: tuple[Dim, Dim], second: tuple[Dim, Dim], mode: str) -> bool:
    """Whether two pads of one axis, in the same mode, equal one pad by the sums of their amounts."""
    if (0, 0) in (first, second):
        return True
    if not all(_grows(one) or _crops(other) for one, other in zip(first, second)):
        return False  # a border would stand where elements were cropped
    if all(map(_crops, first)):
        return True
    totals = [one + other for one, other in zip(first, second)]
    if all(other == 0 or (_crops(other) and _grows(total)) for other, total in zip(second, totals)):
        return True  # the second only trims the border of the first
    if mode not in ("constant", "edge"):
        return False  # the border depends on elements that the second pad adds or removes
    cropped = dims.maximum(-totals[0], 0) + dims.maximum(-totals[1], 0)
    return all(map(_grows, second)) or dims.provably_at_most(cropped + int(mode == "edge"), size)


def _merged(b: GraphBuilder, x: Value, first: Padding, second: Padding, like: ops.Pad) -> Outcome:
    if not all(_amounts_add_up(*axis, like.mode) for axis in zip(x.shape, first, second)):
        return decline("no single pad does the same")
    return b.pad(x, _added(first, second), like.mode, like.value)


def _as_crop(cut: ops.Slice, operand: Value) -> Padding:
    return tuple((-start, start + count - size) for size, start, count in zip(operand.shape, cut.starts, cut.shape))


@rule(Pad(Pad(x).bind("inner")).bind("outer"))
def merge_pads(b: GraphBuilder, x: Value, inner: ops.Pad, outer: ops.Pad) -> Outcome:
    if replace(inner, amounts=outer.amounts).key != outer.key:
        return decline("the pads differ in mode or value")
    return _merged(b, x, inner.amounts, outer.amounts, outer)


@rule(Pad(Slice(x).bind("cut").shared()).bind("pad"))
def merge_slice_into_pad(b: GraphBuilder, x: Value, cut: ops.Slice, pad: ops.Pad) -> Outcome:
    if any(step != 1 for step in cut.steps):
        return decline("the slice has steps")
    return _merged(b, x, _as_crop(cut, x), pad.amounts, pad)


@rule(Slice(Pad(x).bind("pad").capture("padded")).bind("cut"))
def merge_pad_into_slice(b: GraphBuilder, x: Value, padded: Value, pad: ops.Pad, cut: ops.Slice) -> Outcome:
    if any(step != 1 for step in cut.steps):
        return decline("the slice has steps")
    return _merged(b, x, pad.amounts, _as_crop(cut, padded), pad)


RULES = (
    fold_pad_into_conv,
    fold_pad_into_average_pool,
    fold_pad_into_max_pool,
    crop_as_slice,
    merge_pads,
    merge_slice_into_pad,
    merge_pad_into_slice,
)
