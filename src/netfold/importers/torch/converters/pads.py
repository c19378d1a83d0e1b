"""Pads. PyTorch crops first in the constant and circular modes, as the canonical pad does, and last in the others."""

from __future__ import annotations

from collections.abc import Sequence

from netfold.importers.torch.converters.operands import typed
from netfold.importers.torch.table import Call, converts
from netfold.ir import Dim, Expr, Shape, Value, dims, dtypes
from netfold.ops import (
    GraphBuilder,
    Pad,
)
from netfold.ops.builder import Operand
from netfold.ops.movement import PadMode
from netfold.ops.slicing import grown_then_cropped

_MODES: dict[str, PadMode] = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


@converts("aten.pad")
def pad(b: GraphBuilder, call: Call, x: Value, listed: Sequence[Dim], mode: str, value: Operand | None) -> Value:
    """`listed` holds a pair for each of the last axes, from the last one backwards."""
    pairs = list(zip(listed[::2], listed[1::2]))[::-1]
    whole = Pad((*[(0, 0)] * (x.rank - len(pairs)), *pairs), _MODES[mode])
    if isinstance(value, Value | Expr):
        inside = b.pad(b.full(x.shape, True, dtypes.BOOL), whole.amounts)
        return b.select(inside, b.pad(x, whole.amounts), typed(b, value, x.dtype))
    if whole.mode in ("constant", "wrap") or _reads_only_what_is_kept(whole, x.shape):
        return b.pad(x, whole.amounts, whole.mode, value or 0)
    return grown_then_cropped(b, x, whole)


def _reads_only_what_is_kept(op: Pad, shape: Shape) -> bool:
    return all(
        crop == (0, 0)
        or border == (0, 0)
        or dims.provably_at_most(1 + (sum(border) if op.mode == "reflect" else 0), size - sum(crop))
        for size, crop, border in zip(shape, op.crops, op.borders)
    )


@converts("aten.constant_pad_nd")
def constant_pad(b: GraphBuilder, call: Call, x: Value, listed: Sequence[Dim], value: Operand) -> Value:
    return pad(b, call, x, listed, "constant", value)


@converts(*(f"aten.{kind}_pad{rank}d" for kind in ("reflection", "replication") for rank in (1, 2, 3)))
def repeating_pad(b: GraphBuilder, call: Call, x: Value, listed: Sequence[Dim]) -> Value:
    return pad(b, call, x, listed, "reflect" if call.op.startswith("reflection") else "replicate", None)
