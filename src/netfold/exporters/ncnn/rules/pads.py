"""Pads: a crop, and then Padding where it has the mode, or slices and a concat."""

from __future__ import annotations

import math
from collections.abc import Sequence

from netfold import ops
from netfold.exporters.ncnn.builder import FIX_THE_SIZES, LayerBuilder
from netfold.exporters.ncnn.layer import MOST_BLOB_AXES, Parameter
from netfold.exporters.refusal import Inexpressible
from netfold.ir import Dim, Guard, Value, dims, dtypes
from netfold.ops.movement import PadMode
from netfold.ops.slicing import cropped
from netfold.passes.patterns import Pad, x
from netfold.rewrite import Outcome, rule

MODES = {"constant": 0, "edge": 1, "reflect": 2}
_SIDES = ((2, 3), (0, 1), (7, 8))  # the parameters for a blob's last three axes, innermost first
_WIDEST_SPARE_BORDER = 1024


def upper_bound(amount: Dim) -> int:
    most = dims.bounds(amount)[1]
    if not isinstance(amount, int) and most > _WIDEST_SPARE_BORDER:
        raise Inexpressible(f"ncnn cannot pad by {amount}; {FIX_THE_SIZES}")
    return most


@rule(Pad(x).bind("pad"))
def pad(b: LayerBuilder, root: Value, x: Value, pad: ops.Pad) -> Outcome:
    x = cropped(b, x, pad)
    if 0 in x.shape and 0 not in root.shape:
        return b.full(root.shape, pad.value, x.dtype)
    # A border that varies is added at its widest, and cropped.
    widest = [(upper_bound(before), upper_bound(after)) for before, after in pad.borders]
    axes = [axis for axis, pair in enumerate(widest) if pair != (0, 0)]
    native = [axis for axis in axes if _has_layer(b, x, pad, axis, max(widest[axis]))]
    others = [axis for axis in axes if axis not in native]
    while native:
        count = max(count for count in range(1, 4) if count == 1 or _fits(b, x, native[-count:]))
        x, native = _padding(b, x, pad, {axis: widest[axis] for axis in native[-count:]}), native[:-count]
    for axis in others:
        x = _joined(b, x, pad, axis, *widest[axis])
    return b.slice(x, (most - before for (most, _), (before, _) in zip(widest, pad.borders)), root.shape)


def _has_layer(b: LayerBuilder, x: Value, pad: ops.Pad, axis: int, amount: int) -> bool:
    if x.dtype != dtypes.FLOAT32 or pad.mode not in MODES or not math.isfinite(pad.value):
        return False
    once = Guard(amount + 1, "<=", x.shape[axis], "ncnn reflects only once")
    if pad.mode == "reflect" and once.decide() is None:
        b.guard(once)
    return pad.mode != "reflect" or once.decide() is not False


def _fits(b: LayerBuilder, x: Value, axes: Sequence[int]) -> bool:
    """Padding does not reach the first of four axes."""
    form = b.try_form(x.shape, busy=axes)
    return form is not None and (len(form.runs) <= MOST_BLOB_AXES or form.axis(axes[0]) > 0)


def _padding(b: LayerBuilder, x: Value, pad: ops.Pad, amounts: dict[int, tuple[int, int]]) -> Value:
    axes = list(amounts)
    form = b.form(x.shape, busy=axes) if _fits(b, x, axes) else b.around(x.shape, axes[0])
    shape = tuple(size + sum(amounts.get(axis, ())) for axis, size in enumerate(x.shape))
    parameters: dict[int, Parameter] = {4: MODES[pad.mode], 5: float(pad.value)}
    for axis, pair in amounts.items():
        parameters |= zip(_SIDES[len(form.runs) - 2 - form.axis(axis)], pair)
    return b.reshape(b.layer("Padding", [b.reshape(x, form.of(x.shape))], form.of(shape), parameters), shape)


def _joined(b: LayerBuilder, x: Value, pad: ops.Pad, axis: int, before: int, after: int) -> Value:
    size = x.shape[axis]

    def side(count: int, leading: bool) -> list[Value]:
        shape = dims.with_size(x.shape, axis, count)
        if pad.mode == "constant":
            return [b.full(shape, pad.value, x.dtype)]
        if pad.mode == "edge" or size == 1:
            return [b.broadcast(b.slice_axis(x, axis, 0 if leading else size - 1, 1), shape)]
        return _repeats(b, x, pad.mode, axis, count, leading)

    return b.concat([*(side(before, True) if before else ()), x, *(side(after, False) if after else ())], axis)


def _repeats(b: LayerBuilder, x: Value, mode: PadMode, axis: int, count: int, leading: bool) -> list[Value]:
    """Copies of the axis outwards from one end, of which every other one is mirrored unless the mode is wrap."""
    size, skipped = x.shape[axis], int(mode == "reflect")
    if not isinstance(size, int):
        b.guard(Guard(count + skipped, "<=", size, "the border is cut from a single copy of the axis"))
    whole = size - skipped if isinstance(size, int) else count
    parts = []
    for turn, done in enumerate(range(0, count, whole)):
        length = min(whole, count - done)
        if mode == "wrap" or turn % 2:
            parts.append(b.slice_axis(x, axis, size - skipped - length if leading else skipped, length))
        else:
            parts.append(b.slice_axis(x, axis, skipped + length - 1 if leading else size - 1 - skipped, length, -1))
    return parts[::-1] if leading else parts


RULES = (pad,)
