"""The pointwise ops that oneDNN computes as netfold does, and the chain of them at the start of an epilogue."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from netfold.ir import Op, Shape, dtypes
from netfold.ir.dims import estimate
from netfold.lowering.epilogues import EpilogueViews
from netfold.lowering.formula import Literal, Load, Term
from netfold.lowering.views import View
from netfold.ops import Activation, Pointwise
from netfold.targets.onednn.calls import MOST_POST_OPS
from netfold.targets.onednn.problems import Algorithm, Binary, Eltwise

PostOp = Eltwise | Binary

_BINARY = {"add": Algorithm.ADD, "mul": Algorithm.MUL, "sub": Algorithm.SUB, "div": Algorithm.DIV}
_EXACT = {
    "abs": Eltwise(Algorithm.ABS),
    "sqrt": Eltwise(Algorithm.SQRT),
    "round": Eltwise(Algorithm.ROUND),
    "neg": Eltwise(Algorithm.LINEAR, -1.0, -0.0),
    "hard_swish": Eltwise(Algorithm.HARD_SWISH, 1 / 6, 0.5),
}
# Left out: exp and clip lose NaN, gelu turns infinity into NaN, softplus can be negative, and log is coarse.
_APPROXIMATE = {
    "tanh": Eltwise(Algorithm.TANH),
    "sigmoid": Eltwise(Algorithm.LOGISTIC),
    "gelu_tanh": Eltwise(Algorithm.GELU_TANH),
    "silu": Eltwise(Algorithm.SWISH, 1.0),
    "mish": Eltwise(Algorithm.MISH),
}
# oneDNN's relu turns NaN into 0. Its elu keeps NaN, and with a scale of 0 gives -0 below zero, which adding 0 mends.
_RELU = (Eltwise(Algorithm.ELU), Eltwise(Algorithm.LINEAR, 1.0, 0.0))


def _unary(op: Activation | Pointwise, fast_math: bool) -> tuple[Eltwise, ...]:
    name = op.function
    if name == "relu":
        return _RELU
    if isinstance(op, Activation) and name == "leaky_relu" and np.float32(op.parameters[0]) > 0:
        return (Eltwise(Algorithm.RELU, float(op.parameters[0])),)
    if isinstance(op, Activation) and name == "elu" and fast_math:
        return (Eltwise(Algorithm.ELU, float(op.parameters[0])),)
    found = _EXACT.get(name) or (_APPROXIMATE.get(name) if fast_math else None)
    return (found,) if found else ()


def is_kept_activation(op: Op, fast_math: bool) -> bool:
    return isinstance(op, Activation) and bool(_unary(op, fast_math))


def compact(view: View) -> View:
    """With size 1 along each axis that it is broadcast on."""
    return view.broadcast(tuple(size if view.varies_along(axis) else 1 for axis, size in enumerate(view.shape)))


def is_strided(view: View) -> bool:
    """Whether oneDNN can describe it."""
    return not view.lookups and all(size == 1 or estimate(step) > 0 for size, step in zip(view.shape, view.strides))


def _with_number(function: str, number: float, is_first: bool) -> Eltwise | None:
    """alpha * x + beta. Adding -0 changes nothing, not even the sign of a zero."""
    if function == "mul":
        return Eltwise(Algorithm.LINEAR, number, -0.0)
    if function == "sub":
        return Eltwise(Algorithm.LINEAR, 1.0, -number) if is_first else Eltwise(Algorithm.LINEAR, -1.0, number)
    return Eltwise(Algorithm.LINEAR, 1.0, number) if function == "add" else None


def _link(epilogue: EpilogueViews, term: Term, running: int, fast_math: bool) -> tuple[PostOp, ...]:
    op = term.what
    if term.dtype != dtypes.FLOAT32 or not isinstance(op, Activation | Pointwise):
        return ()
    if len(term.arguments) == 1:
        return _unary(op, fast_math)
    if op.function == "mul" and term.arguments == (running, running):
        return (Eltwise(Algorithm.SQUARE),)
    if op.function not in _BINARY or term.arguments == (running, running):
        return ()
    is_first = term.arguments[0] == running
    other = epilogue.formula[term.arguments[is_first]].what
    if isinstance(other, Literal):
        if linear := _with_number(op.function, float(other.number), is_first):
            return (linear,)
        operand = View.of_array(np.full((1,) * len(epilogue.shape), other.number, np.float32))
    elif isinstance(other, Load):
        operand = compact(epilogue.views[1 + other.operand])
    else:
        return ()
    return (Binary(_BINARY[op.function], operand),) if is_strided(operand) and (is_first or op.commutative) else ()


def are_safe(post_ops: Sequence[PostOp], shape: Shape, channels: int | None) -> bool:
    """oneDNN accepts more broadcasts than it gets right, so an operand is whole, one number, or along `channels`."""
    along = tuple(size if axis == channels else 1 for axis, size in enumerate(shape))
    operands = (post_op.operand for post_op in post_ops if isinstance(post_op, Binary))
    return all(operand.shape in (shape, along, (1,) * len(shape)) for operand in operands)


def chains(epilogue: EpilogueViews, start: int, fast_math: bool) -> list[tuple[int, tuple[PostOp, ...]]]:
    """Each term that post-ops can reach from the one at `start`, with those post-ops, from the farthest to `start`."""
    found: list[tuple[int, tuple[PostOp, ...]]] = [(start, ())]
    while True:
        running, post_ops = found[0]
        readers = [place for place, term in enumerate(epilogue.formula) if running in term.arguments]
        link = _link(epilogue, epilogue.formula[readers[0]], running, fast_math) if len(readers) == 1 else ()
        if not link or len(post_ops) + len(link) > MOST_POST_OPS:
            return found
        found.insert(0, (readers[0], post_ops + link))
