"""Convolutions, matmuls and pools as oneDNN's problems."""

from __future__ import annotations

from collections.abc import Sequence

from netfold.ir import Dim, Op, Shape, dims, dtypes
from netfold.lowering.views import View
from netfold.ops import Conv, ConvTranspose, MatMul, Pool
from netfold.ops.windows import Windowed, extent
from netfold.targets.onednn.post_ops import PostOp, compact
from netfold.targets.onednn.problems import (
    BIAS,
    INFERENCE,
    LONGEST_SUM,
    RESULT,
    SOURCE,
    WEIGHTS,
    Algorithm,
    Binary,
    Eltwise,
    Layout,
    Problem,
    Tensor,
    post_op_role,
)


def has_primitive(op: Op, operands: Sequence[View]) -> bool:
    """Max pooling is left out: oneDNN's drops NaN, and gives the lowest finite number for -inf."""
    if type(op) not in (MatMul, Conv, ConvTranspose, Pool) or any(view.dtype != dtypes.FLOAT32 for view in operands):
        return False
    if isinstance(op, Pool):
        is_plain = op.kind == "average" and set(op.dilations) == {1}
        return is_plain and (op.counted == op.padding or set(op.counted) == {(0, 0)})
    return True


def flops_of(op: Op, operands: Sequence[View], shape: Shape) -> Dim:
    if isinstance(op, MatMul):
        return 2 * dims.product(shape) * operands[0].shape[-1]
    if isinstance(op, Pool):
        return 0
    return 2 * dims.product((*(shape if isinstance(op, Conv) else operands[0].shape), *operands[1].shape[1:]))


def attached(post_ops: Sequence[PostOp], shape: Shape, full: Layout) -> tuple[Eltwise | tuple[Algorithm, Tensor], ...]:
    """An operand of the result's whole `shape` must lie as the result does, which is `full`."""

    def tensor(place: int, view: View) -> Tensor:
        return Tensor(post_op_role(place), view, full if view.shape == shape else Layout.ROW_MAJOR)

    return tuple(
        (post_op.algorithm, tensor(place, post_op.operand)) if isinstance(post_op, Binary) else post_op
        for place, post_op in enumerate(post_ops)
    )


def _split_bias(post_ops: Sequence[PostOp], shape: Shape, axis: int) -> tuple[View | None, Sequence[PostOp]]:
    along = tuple(size if place == axis else 1 for place, size in enumerate(shape))
    first = post_ops[0] if post_ops else None
    if isinstance(first, Binary) and first.algorithm is Algorithm.ADD and first.operand.shape == along:
        return first.operand, post_ops[1:]
    return None, post_ops


def problem_of(op: Op, operands: Sequence[View], result: View, post_ops: Sequence[PostOp], lying: bool) -> Problem:
    """With `lying`, a matmul reads its operands through their strides, with no reorder."""
    if isinstance(op, MatMul):
        return _matmul(operands[0], operands[1], result, post_ops, Layout.STRIDED if lying else Layout.ROW_MAJOR)
    assert isinstance(op, Windowed)
    gaps, (before, after) = tuple(dilation - 1 for dilation in op.dilations), zip(*op.padding)
    window = dims.static(op.window if isinstance(op, Pool) else operands[1].shape[2:]) or ()
    axes = zip(window, op.dilations, op.padding)  # with wider padding, some outputs would see no input
    limits = tuple((side, extent(taps, dilation) - 1) for taps, dilation, sides in axes for side in sides)
    target = Tensor(RESULT, result, Layout.CHOSEN)
    if isinstance(op, Pool):
        algorithm = Algorithm.AVERAGE_WITH_PADDING if op.counted == op.padding else Algorithm.AVERAGE_WITHOUT_PADDING
        source = Tensor(SOURCE, operands[0], Layout.STRIDED)
        parameters = (INFERENCE, algorithm, source, target, op.strides, op.window, gaps, before, after)
        return Problem("pooling_forward", parameters, attached(post_ops, result.shape, Layout.CHOSEN), limits)

    assert isinstance(op, Conv | ConvTranspose)
    x, weights = operands
    weights = weights.split_axis(0, op.groups, weights.shape[0] // op.groups)
    channels = (1, 2) if isinstance(op, Conv) else (2, 1)  # oneDNN wants the output's first
    weights = weights.transpose((*([0] if op.groups > 1 else []), *channels, *range(3, weights.rank)))
    bias, post_ops = _split_bias(post_ops, result.shape, 1)
    tensors = (
        Tensor(SOURCE, x, Layout.CHOSEN),
        Tensor(WEIGHTS, weights, Layout.CHOSEN),
        Tensor(BIAS, bias.transpose([1]), Layout.ROW_MAJOR) if bias else None,
        target,
    )
    kind, algorithm = (
        ("convolution", Algorithm.CONVOLUTION) if isinstance(op, Conv) else ("deconvolution", Algorithm.DECONVOLUTION)
    )
    return Problem(
        f"{kind}_forward",
        (INFERENCE, algorithm, *tensors, op.strides, gaps, before, after),
        attached(post_ops, result.shape, Layout.CHOSEN),
        limits,
    )


def shared_weights(right: View, rank: int) -> View:
    """The right operand of a matmul in `rank` axes, with size 1 along the batch axes that share it."""
    missing = rank - right.rank
    right = right.rearranged((1,) * missing + right.shape, lambda strides: (0,) * missing + strides)
    return right.broadcast(compact(right).shape[:-2] + right.shape[-2:])


def _matmul(left: View, right: View, result: View, post_ops: Sequence[PostOp], layout: Layout) -> Problem:
    bias, post_ops = _split_bias(post_ops, result.shape, result.rank - 1)
    tensors = (
        Tensor(SOURCE, left, layout),
        Tensor(WEIGHTS, right, Layout.CHOSEN if right.buffer.kind == "constant" else layout),
        Tensor(BIAS, bias, Layout.ROW_MAJOR) if bias else None,
        Tensor(RESULT, result, Layout.ROW_MAJOR),
    )
    limits = ((left.shape[-1], LONGEST_SUM),)
    return Problem("matmul", tensors, attached(post_ops, result.shape, Layout.ROW_MAJOR), limits)
