"""The types of a model's inputs, from the file and from the caller's `shapes`."""

from __future__ import annotations

import difflib
import re
from collections.abc import Collection, Iterable, Mapping, Sequence

import onnx

from netfold.errors import GraphError, ModelError, OptionError, UnsupportedError
from netfold.importers.onnx.tensors import element_type
from netfold.ir import Dim, Guard, Shape, TensorType, dims

Shapes = Mapping[str, Sequence[int | str]]
_PLACEHOLDERS = ("", "?", "None", "-1")  # what exporters write for every free size, equal or not


def hint(name: str, known: Collection[str]) -> str:
    close = difflib.get_close_matches(str(name), known, 1)
    return f"; did you mean {close[0]!r}?" if close else ""


def as_size(size: int | str) -> Dim:
    return dims.symbol(size) if isinstance(size, str) else int(size)


def input_types(inputs: Sequence[onnx.ValueInfoProto], shapes: Shapes) -> dict[str, TensorType]:
    """A size that the file names and `shapes` overrides in one input changes in the other inputs too."""
    declared = {info.name: _declared_shape(info) for info in inputs}
    if len(declared) < len(inputs):
        raise ModelError("two of its inputs have the same name")
    given = {name: _given_shape(name, shape, declared) for name, shape in shapes.items()}
    renamed = {
        old: new for name in given for old, new in zip(declared[name] or (), given[name]) if isinstance(old, str)
    }
    taken = {size for shape in (*declared.values(), *shapes.values()) for size in shape or () if isinstance(size, str)}

    def size_of(size: int | str | None, name: str, axis: int) -> Dim:
        if size is not None:
            return renamed.get(size, as_size(size)) if isinstance(size, str) else size
        fresh = re.sub(r"\W", "_", f"{name}_{axis}")
        while fresh in taken:
            fresh += "_"
        taken.add(fresh)
        return dims.symbol(fresh)

    types = {}
    for info in inputs:
        name, sizes = info.name, declared[info.name]
        shape = given.get(name) or tuple(size_of(size, name, axis) for axis, size in enumerate(sizes or ()))
        dtype = element_type(info.type.tensor_type.elem_type, f"the input {name!r}")
        types[name] = TensorType.unranked(dtype) if sizes is None and name not in given else TensorType(dtype, shape)
    return types


def require_freed(inputs: Sequence[onnx.ValueInfoProto], shapes: Shapes, guards: Iterable[Guard]) -> None:
    """Fails where `shapes` makes a fixed size symbolic, but a layer works for only one value of it."""
    freed = {
        new
        for info in inputs
        for old, new in zip(_declared_shape(info) or (), shapes.get(info.name, ()))
        if isinstance(old, int) and isinstance(new, str)
    }
    for guard in guards if freed else ():
        atoms = [atom for monomial in dims.terms_of(guard.right - guard.left) for atom in monomial]
        only = atoms[0] if guard.relation == "==" and len(atoms) == 1 else None
        if isinstance(only, dims.Symbol) and only.name in freed:
            raise GraphError(f"layer {guard.origin!r} fixes the size {only.name!r}: {guard.reason}")


def _declared_shape(info: onnx.ValueInfoProto) -> tuple[int | str | None, ...] | None:
    """Each size is a number, a name, or None where the file says nothing."""
    kind = info.type.WhichOneof("value")
    if kind is None:
        raise ModelError(f"the input {info.name!r} has no type")
    if kind != "tensor_type":
        raise UnsupportedError(f"the input {info.name!r} is a {kind.removesuffix('_type')}, not a tensor")
    if not info.type.tensor_type.HasField("shape"):
        return None
    return tuple(map(_declared_size, info.type.tensor_type.shape.dim))


def _declared_size(size: onnx.TensorShapeProto.Dimension) -> int | str | None:
    if size.HasField("dim_value"):
        return size.dim_value if size.dim_value >= 0 else None
    return None if size.dim_param in _PLACEHOLDERS else size.dim_param


def _given_shape(name: str, shape: Sequence[int | str], declared: Mapping[str, Sequence[object] | None]) -> Shape:
    if name not in declared:
        names = ", ".join(map(repr, declared))
        raise OptionError(f"shapes names {name!r}, but the inputs are {names}{hint(name, declared)}")
    if isinstance(shape, str) or not isinstance(shape, Sequence) or not all(map(dims.is_size_or_name, shape)):
        raise OptionError(f"the shape of {name!r} must be a list of names and sizes from 0 up, not {shape!r}")
    own = declared[name]
    if own is not None and len(own) != len(shape):
        raise OptionError(f"shapes gives {name!r} the rank {len(shape)}, but the input has the rank {len(own)}")
    return tuple(map(as_size, shape))
