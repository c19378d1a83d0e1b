"""A tensor of a file: its type, its quantization and its stored elements."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from netfold.errors import UnsupportedError
from netfold.formats.tflite import ELEMENT_TYPES, Schema
from netfold.importers.tflite.sparsity import densified
from netfold.ir import Array, DType, dtypes, require
from netfold.ops.quant_params import QuantParams
from netfold.system.forks import cached_property


@dataclass(frozen=True, eq=False)
class Tensor:
    """`table` is the schema's TensorT, and `stored` its buffer's bytes. Only what a graph needs is ever read."""

    name: str
    schema: Schema
    table: Any
    stored: Array

    @property
    def type_name(self) -> str:
        return self.schema.names("TensorType").get(self.table.type, f"number {self.table.type}")

    @cached_property
    def dtype(self) -> DType:
        name = "INT8" if self.type_name == "INT4" and self.stored.size else self.type_name
        if name not in ELEMENT_TYPES:
            raise UnsupportedError(f"the tensor {self.name!r} has the element type {name}, which netfold lacks")
        return ELEMENT_TYPES[name]

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return () if self.table.shape is None else tuple(map(int, self.table.shape))

    @property
    def declared(self) -> tuple[int | None, ...]:
        """The shape, with None for a size that is free."""
        signature = self.table.shapeSignature
        sizes = self.shape if signature is None or len(signature) != len(self.shape) else map(int, signature)
        return tuple(None if size < 0 else size for size in sizes)

    @property
    def is_complex(self) -> bool:
        return self.type_name.startswith("COMPLEX")

    @property
    def is_variable(self) -> bool:
        return bool(self.table.isVariable)

    @cached_property
    def quantization(self) -> QuantParams | None:
        table = self.table.quantization
        if table is None or not dtypes.is_integer(self.dtype):
            return None
        if table.detailsType:
            kind = self.schema.names("QuantizationDetails").get(table.detailsType, "an unknown quantization")
            raise UnsupportedError(f"the tensor {self.name!r} has {kind}; quantize it per tensor or per channel")
        if table.scale is None or not np.any(table.scale):
            return None
        scale = np.array(table.scale, np.float32)
        zero = np.array([0] if table.zeroPoint is None or not len(table.zeroPoint) else table.zeroPoint)
        fits = len(zero) in (1, len(scale)) and (zero == zero.astype(self.dtype)).all()
        require(fits, f"the zero points of {self.name!r} do not fit its scales and its type")
        zero = np.broadcast_to(zero, scale.shape).astype(self.dtype)
        if len(scale) == 1:
            return QuantParams(scale.reshape(()), zero.reshape(()))
        # Converters have given the bias of a depthwise convolution the axis of its weights.
        return QuantParams(scale, zero, 0 if len(self.shape) == 1 else table.quantizedDimension)

    def array(self) -> Array | None:
        """The elements of a constant: a view of the file, unless they are sparse, packed or misaligned."""
        if getattr(self.table, "externalBuffer", 0) or getattr(self.table, "compressionType", 0):
            raise UnsupportedError(f"the tensor {self.name!r} is compressed or lies in another file")
        require(min(self.shape, default=0) >= 0, f"the constant {self.name!r} has a negative size")
        count, sparsity = math.prod(self.shape), self.table.sparsity
        if not self.stored.size and count and sparsity is None:
            return None
        data = _nibbles(self.stored)[:count] if self.type_name == "INT4" else self.stored
        fits = data.size % self.dtype.itemsize == 0 if sparsity else data.size == count * self.dtype.itemsize
        require(fits, f"the {data.size} bytes of {self.name!r} do not fit {self.dtype.name}{list(self.shape)}")
        elements = data.view(self.dtype.newbyteorder("<")).astype(self.dtype, copy=False)
        if self.dtype == dtypes.BOOL and data.max(initial=0) > 1:
            elements = data != 0
        if sparsity:
            return densified(self.name, elements, self.shape, sparsity)
        return (elements if elements.flags.aligned else elements.copy()).reshape(self.shape)


def _nibbles(packed: Array) -> Array:
    """Two signed numbers a byte, the low one first."""
    signed = packed.view(np.int8)
    return np.stack([signed << 4 >> 4, signed >> 4], -1).ravel()
