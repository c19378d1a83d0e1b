"""What a lowering rule builds with.

The driver keeps types, so a rule reshapes its operands to the blobs that its layer needs, and reshapes the result back:

    form = b.form(x.shape, busy=[axis])
    blob = b.reshape(x, form.of(x.shape))
    return b.reshape(b.layer("Softmax", [blob], blob.shape, {0: form.axis(axis), 1: 1}), root.shape)

Reshapes that meet then merge or cancel. Those that are left, like broadcasts and constants, are lowered last.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence

import numpy as np

from netfold.exporters.axes import Grouping
from netfold.exporters.ncnn.layer import MOST_BLOB_AXES, Layer, Parameter, Weight
from netfold.exporters.refusal import Inexpressible
from netfold.ir import Array, Dim, DType, Shape, Tensor, TensorType, Value, dims, dtypes
from netfold.ops import GraphBuilder, Reshape
from netfold.ops.constants import constant_array

FIX_THE_SIZES = "fixed input sizes (--shape) would mend that"


class Form(Grouping):
    """How a tensor becomes a blob: the run of its axes that makes the batch, and one for each axis of the blob."""

    def axis(self, axis: int) -> int:
        """As ncnn counts, without the batch."""
        return self.place(axis) - 1


class LayerBuilder(GraphBuilder):
    """`batch` is the model's. Any leading axis would do as ncnn's batch, but only this one is meant to.

    `tables` has the inputs that are ids, with the rows of the table that each is looked up in.
    """

    def __init__(self, batch: Dim = 1, tables: Mapping[str, int] | None = None) -> None:
        super().__init__()
        self.batch, self.tables = batch, tables or {}

    def is_batch(self, size: Dim) -> bool:
        return size in (1, self.batch)

    def form(self, shape: Shape, busy: Collection[int] = (), kinds: Sequence[Hashable] | None = None) -> Form:
        """Each `busy` axis is an axis of the blob. Where there are too many, other neighbours of one kind merge."""
        form = self.try_form(shape, busy, kinds)
        if form is None:
            raise Inexpressible(f"it needs more than the {MOST_BLOB_AXES} axes that a blob has besides the batch")
        return form

    def try_form(self, shape: Shape, busy: Collection[int], kinds: Sequence[Hashable] | None = None) -> Form | None:
        rank = len(shape)
        batch = (0,) if rank > 1 and 0 not in busy and self.is_batch(shape[0]) else ()
        groups: list[tuple[int, ...]] = [(axis,) for axis in range(len(batch), rank)] or [()]
        if len(groups) > MOST_BLOB_AXES:
            kept = [axis for (axis,) in groups if axis in busy or shape[axis] != 1]
            runs = itertools.groupby(kept, lambda axis: (axis if axis in busy else -1, kinds and kinds[axis]))
            groups = [tuple(run) for _, run in runs] or [()]
        return Form((batch, *groups)) if len(groups) <= MOST_BLOB_AXES else None

    def around(self, shape: Shape, axis: int) -> Form:
        """Three axes: all before `axis`, itself, and all after it."""
        first = int(axis > 0 and self.is_batch(shape[0]))
        return Form((tuple(range(first)), tuple(range(first, axis)), (axis,), tuple(range(axis + 1, len(shape)))))

    def blob(self, x: Value) -> Value:
        """`x` in its usual form."""
        return self.reshape(x, self.form(x.shape).of(x.shape))

    def any_blob(self, x: Value) -> Value:
        """The elements of `x` in the blob that already holds them, for a layer that minds no axis."""
        source = x.operands[0] if isinstance(x.op, Reshape) else x
        return source if isinstance(source.op, Layer) else self.blob(x)

    def layer(
        self,
        kind: str,
        operands: Sequence[Value],
        shape: Iterable[Dim],
        parameters: Mapping[int, Parameter] | None = None,
        weights: Iterable[Weight] = (),
        dtype: DType | None = None,
    ) -> Value:
        """A layer with one result. Without `dtype`, it computes, and so its operands must be float32."""
        (result,) = self.layers(kind, operands, [tuple(shape)], parameters, weights, dtype)
        return result

    def layers(
        self,
        kind: str,
        operands: Sequence[Value],
        shapes: Sequence[Shape],
        parameters: Mapping[int, Parameter] | None = None,
        weights: Iterable[Weight] = (),
        dtype: DType | None = None,
    ) -> tuple[Value, ...]:
        """A layer with several results."""
        if dtype is None:
            require_float32(*operands)
        results = tuple(TensorType(dtypes.FLOAT32 if dtype is None else dtype, shape) for shape in shapes)
        for blob in (*(operand.type for operand in operands), *results):
            stored_type(blob.dtype)
            if not 1 <= blob.rank - 1 <= MOST_BLOB_AXES:
                raise Inexpressible(f"{blob} is no batch of blobs of 1 to {MOST_BLOB_AXES} axes")
            if 0 in blob.shape:
                raise Inexpressible("ncnn has no empty blobs")
        layer = Layer(kind, tuple(sorted((parameters or {}).items())), tuple(weights), results)
        return self.emit_all(layer, *operands)

    def map(
        self, kind: str, x: Value, parameters: Mapping[int, Parameter] | None = None, weights: Iterable[Weight] = ()
    ) -> Value:
        """A layer that treats each element alike."""
        blob = self.any_blob(x)
        return self.reshape(self.layer(kind, [blob], blob.shape, parameters, weights), x.shape)


def stored_type(dtype: DType) -> DType:
    if dtypes.is_integer(dtype) or dtype == dtypes.BOOL:
        return dtypes.INT32
    if dtype != dtypes.FLOAT32:
        raise Inexpressible(f"ncnn has no {dtype.name}")
    return dtype


def require_float32(*values: Value) -> None:
    for value in values:
        if value.dtype != dtypes.FLOAT32:
            raise Inexpressible(f"ncnn computes in float32 only, and not in {value.dtype.name}")


def fixed(sizes: Iterable[Dim], what: str) -> tuple[int, ...]:
    """The sizes as integers, for a parameter that cannot follow a symbol."""
    known = dims.static(sizes)
    if known is None:
        raise Inexpressible(f"ncnn needs {what} as a fixed number; {FIX_THE_SIZES}")
    return known


def known(value: Value, what: str) -> Array:
    """The array of an operand that ncnn takes only as a weight."""
    array = constant_array(value)
    if array is None:
        raise Inexpressible(f"ncnn needs {what} as a constant")
    return array


def weight(array: Array, tagged: bool = False) -> Weight:
    return Weight(Tensor(np.asarray(array, np.float32)), tagged)
