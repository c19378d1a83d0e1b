"""The real numbers that a model's quantized inputs and outputs stand for, as its graph tells."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from netfold import ops
from netfold.errors import InputError, UnsupportedError
from netfold.ir import Array, DType, Graph, Node, Value, dtypes
from netfold.ops.constants import constant_array

_MOVES = (ops.Assume, ops.Broadcast, ops.Concat, ops.Gather, ops.Pad, ops.Reshape, ops.Slice, ops.Transpose)
_MEND = "export the model with float inputs and outputs"


@dataclass(frozen=True, eq=False)
class Quantization:
    """The integer q stands for (q - zero) * scale. Both broadcast against the tensor."""

    dtype: DType
    scale: Array
    zero: Array

    @property
    def step(self) -> float:
        return float(self.scale.max())

    @property
    def bounds(self) -> tuple[float, float]:
        """The least and the greatest number that the integers can stand for."""
        low, high = ((end - self.zero) * self.scale for end in (dtypes.lowest(self.dtype), dtypes.highest(self.dtype)))
        return float(low.min()), float(high.max())

    @property
    def is_symmetric(self) -> bool:
        middle = (dtypes.lowest(self.dtype) + dtypes.highest(self.dtype) + 1) // 2
        return bool((self.zero == middle).all())

    def quantize(self, numbers: Array) -> Array:
        steps = np.rint(np.nan_to_num(numbers / self.scale)) + self.zero
        return np.asarray(steps.clip(dtypes.lowest(self.dtype), dtypes.highest(self.dtype)), self.dtype)

    def dequantize(self, integers: Array) -> Array:
        return np.asarray((integers - self.zero) * self.scale, np.float32)

    def require_covered(self, least: float, greatest: float, name: str, mend: str) -> None:
        """Calibration may cut off the ends of a range, but numbers far beyond it are on another scale."""
        low, high = self.bounds
        if max(low - least, greatest - high) > (high - low) / 2:
            raise InputError(
                f"input {name!r} is quantized for {low:.4g} to {high:.4g},"
                f" and would cut off values from {least:.4g} to {greatest:.4g}; {mend}"
            )


def input_quantization(graph: Graph, value: Value) -> Quantization | None:
    """That of the Dequantize that reads an integer input, or of the Quantize that alone reads a float one."""
    readers, pending, seen = graph.readers(), [value], set[Node]()
    kind = ops.Quantize if dtypes.is_float(value.dtype) else ops.Dequantize
    while pending:
        moved = pending.pop()
        for node in readers[moved]:
            if node not in seen and moved in (_moved(node) or node.inputs[:1]):
                seen.add(node)
                pending += node.outputs if _moved(node) else ()
    ends = [node for node in seen if not _moved(node)]
    if kind is ops.Quantize and not all(isinstance(node.op, kind) for node in ends):
        return None
    return _shared([node for node in ends if isinstance(node.op, kind)], value, f"input {value.name!r}")


def output_quantization(value: Value, name: str) -> Quantization | None:
    """That of the Quantize behind an integer output, or of the Dequantize behind a float one."""
    kind = ops.Dequantize if dtypes.is_float(value.dtype) else ops.Quantize
    nodes = [source.node for source in sources_of(value) if source.node and isinstance(source.op, kind)]
    return _shared(nodes, value, f"output {name!r}")


def sources_of(value: Value) -> set[Value]:
    """The values whose elements are only moved or picked to make `value`."""
    pending, seen = [value], {value}
    while pending:
        fresh = set(_moved(pending.pop().node)) - seen
        seen |= fresh
        pending += fresh
    return {each for each in seen if not _moved(each.node)}


def _moved(node: Node | None) -> tuple[Value, ...]:
    """The operands whose elements reach the result unchanged."""
    if node is None:
        return ()
    op = node.op
    if isinstance(op, ops.Concat):
        return node.inputs
    picks = isinstance(op, ops.Resize) or (isinstance(op, ops.Pool | ops.Reduce) and op.kind in ("max", "min"))
    return node.inputs[:1] if picks or isinstance(op, _MOVES) else ()


def _shared(nodes: list[Node], value: Value, what: str) -> Quantization | None:
    """Floats mean what they say, so only integers are refused where the parameters cannot be told."""
    found = [_parameters(node, value) for node in nodes]
    known = [each for each in found if each is not None]
    distinct = {(each.scale.shape, each.scale.tobytes(), each.zero.tobytes()) for each in known}
    if len(known) == len(found) and len(distinct) == 1:
        return known[0]
    if not nodes or dtypes.is_float(value.dtype):
        return None
    raise UnsupportedError(f"{what} is quantized, but with no one fixed scale and zero point; {_MEND}")


def _parameters(node: Node, value: Value) -> Quantization | None:
    """Those along an axis hold only where no move lies between `node` and `value`."""
    op = node.op
    assert isinstance(op, ops.Quantize | ops.Dequantize)
    scale, zero = map(constant_array, node.inputs[1:])
    if scale is None or zero is None or not (scale > 0).all():
        return None
    if scale.size > 1 and (op.block_size or value not in (node.inputs[0], node.output)):
        return None
    shape = (-1,) + (1,) * (value.rank - op.axis - 1) if scale.size > 1 else ()
    return Quantization(zero.dtype, scale.astype(np.float64).reshape(shape), zero.astype(np.int64).reshape(shape))
