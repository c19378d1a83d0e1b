"""Products of matrices, and their bands and diagonals."""

from __future__ import annotations

from netfold.errors import UnsupportedError
from netfold.importers.tensorflow.layer import Layer
from netfold.importers.tensorflow.table import converts
from netfold.ir import Value, dtypes, require
from netfold.ops import GraphBuilder
from netfold.ops.builder import positive_axis
from netfold.ops.einsum import einsum
from netfold.ops.lookups import counting


def _flipped(b: GraphBuilder, x: Value, flips: bool) -> Value:
    require(x.rank >= 2, f"{x.type} holds no matrix")
    return b.transpose(x, (*range(x.rank - 2), x.rank - 1, x.rank - 2)) if flips else x


@converts("MatMul")
def matmul(b: GraphBuilder, layer: Layer, left: Value, right: Value) -> Value:
    return b.matmul(_flipped(b, left, layer.flag("transpose_a")), _flipped(b, right, layer.flag("transpose_b")))


@converts("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")
def batch_matmul(b: GraphBuilder, layer: Layer, left: Value, right: Value) -> Value:
    dtype = layer.dtype("Tout", left.dtype)
    left, right = _flipped(b, left, layer.flag("adj_x")), _flipped(b, right, layer.flag("adj_y"))
    return b.matmul(b.cast(left, dtype), b.cast(right, dtype))


@converts("Einsum", limits="no label twice in the result")
def contraction(b: GraphBuilder, layer: Layer, *operands: Value) -> Value:
    return einsum(b, layer.text("equation"), operands)


@converts("MatrixBandPart")
def band_part(b: GraphBuilder, layer: Layer, x: Value, lower: Value, upper: Value) -> Value:
    """A negative number of diagonals keeps them all."""
    require(x.rank >= 2, f"{x.type} holds no matrix")
    rows, columns = counting(b, x.shape[-2], 0, 2), counting(b, x.shape[-1], 1, 2)
    sides = (
        b.pointwise("or", b.less(count, 0), b.pointwise("less_equal", distance, b.cast(count, dtypes.INT64)))
        for count, distance in ((lower, b.sub(rows, columns)), (upper, b.sub(columns, rows)))
    )
    return b.select(b.pointwise("and", *sides), x, 0)


@converts(
    "MatrixDiag",
    "MatrixDiagV2",
    "MatrixDiagV3",
    structure={"k": 1, "num_rows": 2, "num_cols": 3},
    limits="the main diagonal of a square matrix",
)
def diagonal_matrix(b: GraphBuilder, layer: Layer, x: Value, filler: Value | None = None) -> Value:
    side = x.shape[positive_axis(-1, x.rank)]
    if any(layer.integers("k", ())) or {*layer.sizes("num_rows", ()), *layer.sizes("num_cols", ())} - {-1, side}:
        raise UnsupportedError("netfold builds only square matrices, from their main diagonal")
    on_diagonal = b.pointwise("equal", counting(b, side, 0, 2), counting(b, side, 1, 2))
    return b.select(on_diagonal, b.unsqueeze(x, [-1]), 0 if filler is None else filler)
