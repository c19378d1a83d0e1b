"""What is lowered last, since other rules absorb most of it: reshapes, broadcasts, constants and composites."""

from __future__ import annotations

import numpy as np

from netfold import ops
from netfold.exporters.ncnn.builder import LayerBuilder, fixed, stored_type
from netfold.exporters.ncnn.layer import BATCH_PARAMETERS, RENAMING, SIZE_PARAMETERS, Formula, Parameter, Weight
from netfold.exporters.ncnn.rules.pointwise import BINARY, binary_layer
from netfold.exporters.refusal import Inexpressible
from netfold.ir import Array, Dim, Shape, Tensor, Value, dims, dtypes
from netfold.ops.constants import compact_constant
from netfold.passes.patterns import Assume, Broadcast, Reshape, x
from netfold.rewrite import Apply, Outcome, decline, rule


@rule(Apply(ops.Composite).bind("op"), priority=-10)
def expand_composite(b: LayerBuilder, root: Value, op: ops.Composite) -> Outcome:
    if isinstance(op, ops.GridSample) or (isinstance(op, ops.Resize) and dims.static(root.shape) is None):
        return decline("its gathers would be refused, for a reason that tells less than its own")
    if isinstance(op, ops.Quantize | ops.Dequantize):
        return decline("its casts would be refused, for a reason that tells less than its own")
    return op.expand(b, *root.operands)


@rule(Assume(x), priority=-1)
def assumption(b: LayerBuilder, root: Value, x: Value) -> Outcome:
    """It only renames sizes, so the layer gets no line in the file."""
    form = b.form(x.shape)
    return b.reshape(
        b.layer(RENAMING, [b.reshape(x, form.of(x.shape))], form.of(root.shape), dtype=x.dtype), root.shape
    )


@rule(Reshape(x))
def reshape(b: LayerBuilder, root: Value, x: Value) -> Outcome:
    """Both sides are blobs by now. Where the batch changes, ncnn reshapes it together with the other axes."""
    parameters: dict[int, Parameter]
    if x.shape[0] != root.shape[0]:
        parameters = {6: Formula(_with_rest(root.shape)[::-1]), **dict.fromkeys(BATCH_PARAMETERS, 0)}
    elif (codes := _size_codes(x.shape[1:], root.shape[1:])) is not None:
        parameters = dict(zip(SIZE_PARAMETERS.get(len(codes), ()), codes))
    else:
        parameters = {6: Formula(_with_rest(root.shape[1:])[::-1])}
    return b.layer("Reshape", [x], root.shape, parameters, dtype=x.dtype)


def _size_codes(before: Shape, after: Shape) -> tuple[int, ...] | None:
    """-1 takes the rest, and 0 keeps a size. Between blobs of two ranks, 0 may read a packed size, and is not used."""
    if len(before) == len(after):
        after = tuple(0 if not isinstance(size, int) and old == size else size for old, size in zip(before, after))
    return dims.static(_with_rest(after))


def _with_rest(shape: Shape) -> Shape:
    """With -1 for the symbolic size that is longest to spell."""
    free = [axis for axis, size in enumerate(shape) if not isinstance(size, int)]
    rest = max(free, key=lambda axis: len(str(shape[axis])), default=None)
    return tuple(-1 if axis == rest else size for axis, size in enumerate(shape))


@rule(Broadcast(x))
def broadcast(b: LayerBuilder, root: Value, x: Value) -> Outcome:
    """Tile takes fixed counts. For a dynamic one, x meets a blob of -0.0, which alone leaves every x as it is."""
    repeated = [own != size for own, size in zip(x.shape, root.shape)]
    free = [axis for axis, size in enumerate(root.shape) if repeated[axis] and not isinstance(size, int)]
    if free and x.dtype == dtypes.FLOAT32:
        for axis in free:
            line: list[Dim] = [size if at == axis else 1 for at, size in enumerate(root.shape)]
            x = binary_layer(b, BINARY["add"][0], x, b.reshape(filled_line(b, root.shape[axis], -0.0), line))
        return b.broadcast(x, root.shape)
    form = b.try_form(root.shape, busy=[0] if repeated[0] else [], kinds=repeated)
    if form is None:
        first = repeated.index(True) + 1
        return b.broadcast(b.broadcast(x, (*root.shape[:first], *x.shape[first:])), root.shape)
    blob, shape = b.reshape(x, form.of(x.shape)), form.of(root.shape)
    counts = fixed((1 if own == size else size for own, size in zip(blob.shape[1:], shape[1:])), "a count of repeats")
    return b.reshape(b.layer("Tile", [blob], shape, {2: counts}, dtype=x.dtype), root.shape)


def filled_line(b: LayerBuilder, length: Dim, number: float) -> Value:
    """The blob [1, length] for a dynamic length: one cell, resized."""
    cell = b.constant(np.full((1, 1, 1), number, np.float32))
    return b.reshape(b.layer("Interp", [cell], (1, 1, length), {0: 1, 9: Formula((length,))}), (1, length))


@rule(Apply(ops.Constant))
def constant(b: LayerBuilder, root: Value) -> Outcome:
    """MemoryData has no batch, so a constant that has one is reshaped."""
    array = compact_constant(root)
    assert array is not None
    if root.shape[0] != 1:
        return b.reshape(b.layer(*_memory_data(array.reshape(1, -1)), dtype=root.dtype), root.shape)
    return b.layer(*_memory_data(array), dtype=root.dtype)


def _memory_data(array: Array) -> tuple[str, list[Value], Shape, dict[int, Parameter], list[Weight]]:
    stored = array.astype(stored_type(array.dtype), copy=False)
    if stored.dtype == dtypes.INT32 and (stored != array).any():
        raise Inexpressible("a constant does not fit in int32")
    sizes: dict[int, Parameter] = dict(zip(SIZE_PARAMETERS.get(array.ndim - 1, ()), array.shape[1:]))
    tagged = stored.dtype == dtypes.FLOAT32
    return "MemoryData", [], array.shape, sizes | {21: int(not tagged)}, [Weight(Tensor(stored), tagged)]
