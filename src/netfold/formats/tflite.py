"""TFLite and circle: two flatbuffer schemas that differ in their identifier, a few ops and a few options."""

from __future__ import annotations

import importlib
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from netfold.extras import require_extra
from netfold.ir import DType

# By the name of a member of the schemas' TensorType.
ELEMENT_TYPES: dict[str, DType] = {
    name.upper(): np.dtype(name)
    for name in ("bool", "float16", "float32", "float64", *(f"{u}int{n}" for u in ("", "u") for n in (8, 16, 32, 64)))
}


@dataclass(frozen=True)
class Schema:
    """Gives the generated classes as attributes, such as `TFLITE.ModelT`, and loads them on first use."""

    name: str
    identifier: bytes
    version: int
    module: str

    def __getattr__(self, name: str) -> Any:
        if not name[:1].isupper():
            raise AttributeError(name)
        return _generated(self, name)

    def names(self, enumeration: str) -> dict[int, str]:
        """The members of an enumeration, such as BuiltinOperator or TensorType, by their numbers."""
        return _members(self, enumeration)

    def tensor_type(self, dtype: DType) -> int:
        return int(getattr(self.TensorType, dtype.name.upper()))

    def op_name(self, code: Any) -> str:
        """Of an OperatorCodeT. Old files have only its one-byte field, where new ones put 127 for a larger number."""
        old, new = code.deprecatedBuiltinCode, code.builtinCode
        number = old if new == 0 else new if new < 0 else max(old, new)  # circle's own ops are negative
        return self.names("BuiltinOperator").get(number, f"builtin op {number}")

    def op_code(self, name: str, version: int = 1) -> Any:
        """The OperatorCodeT of a builtin op."""
        code = self.OperatorCodeT()
        code.builtinCode, code.version = getattr(self.BuiltinOperator, name), version
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
        return code

    def serialise(self, model: Any) -> bytes:
        """A ModelT as a file."""
        import flatbuffers

        builder = flatbuffers.Builder(1024)
        builder.Finish(model.Pack(builder), file_identifier=self.identifier)
        return bytes(builder.Output())


TFLITE = Schema("TFLite", b"TFL3", 3, "ai_edge_litert.schema_py_generated")
CIRCLE = Schema("circle", b"CIR0", 0, "circle_schema.v0_10.circle")


def schema_of(head: bytes) -> Schema | None:
    """From the first eight bytes of a file."""
    return next((schema for schema in (TFLITE, CIRCLE) if head[4:8] == schema.identifier), None)


@cache
def _generated(schema: Schema, name: str) -> Any:
    require_extra("tflite", schema.module.partition(".")[0], f"a {schema.name} file")
    module = importlib.import_module(schema.module)
    if schema is CIRCLE:  # a module for each table, which holds both X and XT
        module = getattr(module, name, None) or getattr(module, name.removesuffix("T"))
    return getattr(module, name)


@cache
def _members(schema: Schema, enumeration: str) -> dict[int, str]:
    members = vars(getattr(schema, enumeration)).items()
    return {number: name for name, number in members if isinstance(number, int) and not name.startswith("_")}
