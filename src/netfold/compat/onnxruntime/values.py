"""How ONNX Runtime describes a model, its inputs and outputs, and a tensor."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from netfold.compat.standing_in import StandIn
from netfold.errors import UnsupportedError
from netfold.formats.onnx_header import Header, Sizes
from netfold.ir import Array, Dim, DType, Output, Value

_TYPE_NAMES = {"float32": "float", "float64": "double"}
_NO_VERSION = 2**63 - 1


@dataclass(frozen=True)
class NodeArg(StandIn):
    """A size is a number, a name or None. The shape is empty for a scalar, and also where the rank is unknown."""

    name: str
    type: str
    shape: list[int | str | None]


class ModelMetadata(StandIn):
    def __init__(self, header: Header) -> None:
        self.producer_name, self.domain, self.description = header.producer, header.domain, header.documentation
        self.graph_name, self.graph_description = header.graph_name, header.graph_documentation
        self.version = _NO_VERSION if header.version is None else header.version
        self.custom_metadata_map = dict(header.metadata)


class OrtValue(StandIn):
    """A tensor in the host's memory. It shares its array."""

    def __init__(self, array: Array) -> None:
        self._array = array

    @classmethod
    def ortvalue_from_numpy(cls, array: Array, /, device_type: str = "cpu", device_id: int = 0) -> OrtValue:
        if device_type.lower() != "cpu":
            raise UnsupportedError(f"netfold's OrtValue lives on the device 'cpu', and not on {device_type!r}")
        return cls(array)

    def numpy(self) -> Array:
        return self._array

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def data_type(self) -> str:
        return _type_name(self._array.dtype)

    def device_name(self) -> str:
        return "cpu"

    def is_tensor(self) -> bool:
        return True

    def __array__(self, dtype: DType | None = None, copy: bool | None = None) -> Array:
        return np.array(self._array, dtype, copy=copy)


def describe(
    ports: Iterable[Value | Output], declared: Mapping[str, Sizes], inputs: Sequence[Value], header: Header
) -> list[NodeArg]:
    """A size is the number that netfold infers, or else what the file calls it, here or in the input that it equals."""
    names: dict[Dim, int | str | None] = {}
    for value in inputs:
        if value.type.ranked:
            names.update(zip(value.shape, header.inputs.get(value.name) or map(str, value.shape)))

    def shape_of(port: Value | Output) -> list[int | str | None]:
        own = declared.get(port.name)
        if not (port.value if isinstance(port, Output) else port).type.ranked:
            return list(own or ())
        stated = own if own is not None and len(own) == len(port.shape) else (None,) * len(port.shape)
        return [
            size if isinstance(size, int) else names.get(size) if name is None else name
            for size, name in zip(port.shape, stated)
        ]

    return [NodeArg(port.name, _type_name(port.dtype), shape_of(port)) for port in ports]


def _type_name(dtype: DType) -> str:
    return f"tensor({_TYPE_NAMES.get(dtype.name, dtype.name)})"
