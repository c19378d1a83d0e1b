"""Matrix products: InnerProduct for one row and Gemm for several where the weights are constant, and else MatMul."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from netfold import ops
from netfold.exporters.ncnn.builder import LayerBuilder, weight
from netfold.exporters.ncnn.layer import Layer, Parameter
from netfold.exporters.ncnn.patterns import lowered
from netfold.exporters.ncnn.quantized.weighted import Int8Weights
from netfold.exporters.ncnn.rules.int8 import in_int8
from netfold.ir import Shape, Tensor, Value, dims
from netfold.ops.constants import constant_array, unbroadcast
from netfold.passes.numbers import array_of
from netfold.passes.patterns import Add, MatMul, constant, w, x
from netfold.rewrite import Outcome, decline, rule

_BY_COLUMN = 4  # how Gemm repeats its third operand
_SWAP_LAST_AXES = 1  # Permute's code, at every rank


def _rows(b: LayerBuilder, shape: Shape) -> Shape:
    """The batch, the rows of one sample, and their length."""
    batched = b.is_batch(shape[0])
    return shape[0] if batched else 1, dims.product(shape[batched:-1]), shape[-1]


@rule(MatMul(x, constant("weights")), priority=1)
def product_with_weights(b: LayerBuilder, root: Value, x: Value, weights: Value) -> Outcome:
    """InnerProduct takes rows too, but needs twice Gemm's time where their count is odd."""
    matrix = constant_array(weights)
    if matrix is None or matrix.ndim != 2:
        return decline("the weights are not one matrix")
    (batch, rows, _), (inner, columns) = _rows(b, x.shape), matrix.shape
    stored = [weight(matrix.T, tagged=True)]
    if rows == 1:
        blob = b.reshape(x, (batch, inner))
        dense = b.layer("InnerProduct", [blob], (batch, columns), {0: columns, 2: matrix.size}, stored)
        return b.reshape(in_int8(b, dense, weights.op), root.shape)
    if isinstance(weights.op, Int8Weights):
        return b.reshape(_as_convolution(b, b.reshape(x, (batch, rows, inner)), weights.op), root.shape)
    parameters: dict[int, Parameter] = {3: 1, 5: 1, 6: 1, 8: columns, 9: inner, 10: -1}
    if isinstance(rows, int):
        parameters[7] = rows
    blob = b.reshape(x, (batch, rows, inner))
    return b.reshape(b.layer("Gemm", [blob], (batch, rows, columns), parameters, stored), root.shape)


def _as_convolution(b: LayerBuilder, x: Value, weights: Int8Weights) -> Value:
    """In int8, Gemm finds scales of its own and InnerProduct is very slow on rows. A 1x1 Convolution is neither."""
    floats, integers = (Tensor(each.array.T[:, :, None, None]) for each in (weights.tensor, weights.integers))
    kernel = b.emit(replace(weights, tensor=floats, integers=integers))
    image = b.unsqueeze(b.transpose(x, (0, 2, 1)), [2])
    return b.transpose(b.squeeze(b.emit(ops.Conv((1, 1), (1, 1), ((0, 0), (0, 0))), image, kernel), [2]), (0, 2, 1))


@rule(Add(lowered("InnerProduct", "Gemm"), constant("bias")), priority=2)
def fuse_bias_into_product(b: LayerBuilder, root: Value, layer: Layer, blob: Value, bias: Value) -> Outcome:
    array, columns = array_of(bias), blob.shape[-1]
    if len(layer.weights) != 1 or (layer.kind == "InnerProduct" and layer.parameter(9)):
        return decline("the layer has a bias or an activation already")
    if not isinstance(columns, int) or root.shape[-1:] != (columns,) or array.size != array.shape[-1]:
        return decline("the bias does not go by column")
    vector = np.broadcast_to(array.ravel(), columns)
    if layer.kind == "InnerProduct":
        biased = layer.with_parameters({1: 1}, weight(vector))
    else:
        biased = layer.with_parameters({10: _BY_COLUMN}, weight(vector, tagged=True))
    return b.reshape(b.emit(biased, *blob.operands), root.shape)


@rule(MatMul(x, w))
def product(b: LayerBuilder, root: Value, x: Value, w: Value) -> Outcome:
    if w.rank == 2:
        batch, rows, inner = _rows(b, x.shape)
        if batch != 1 and rows == 1:  # the samples are the rows, and `w` may well hold them all
            batch, rows = 1, batch
        left, right = b.reshape(x, (batch, rows, inner)), b.reshape(w, (1, *w.shape))
    else:
        left, right = _stacks(b, x, w)
    shape = (*left.shape[:-1], right.shape[-1])
    source = right.operands[0] if isinstance(right.op, ops.Reshape) else right
    source = source.operands[0] if isinstance(source.op, ops.Reshape) else source
    layer = source.op
    swapped = isinstance(layer, Layer) and layer.kind == "Permute" and layer.parameter(0) == _SWAP_LAST_AXES
    if swapped and source.shape == right.shape:
        return b.reshape(b.layer("MatMul", [left, source.operands[0]], shape, {0: 1}), root.shape)
    return b.reshape(b.layer("MatMul", [left, right], shape), root.shape)


def _stacks(b: LayerBuilder, left: Value, right: Value) -> tuple[Value, Value]:
    """Both as blobs of one form. A right operand that all samples share is not repeated."""
    form = b.form(left.shape, busy=[left.rank - 2, left.rank - 1])
    if form.runs[0] and unbroadcast(right).shape[0] == 1:
        right = b.broadcast(unbroadcast(right), (1, *right.shape[1:]))
    return b.reshape(left, form.of(left.shape)), b.reshape(right, form.of(right.shape))


RULES = (product_with_weights, fuse_bias_into_product, product)
