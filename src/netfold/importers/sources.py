"""What a model may be given as, and telling from its first bytes when it is something else."""

from __future__ import annotations

import importlib
import io
import mmap
import os
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from netfold.errors import ModelError, OptionError
from netfold.extras import require_extra
from netfold.formats.nf import MAGIC
from netfold.importers.signature import Shapes, require_given_types
from netfold.ir import Graph

if TYPE_CHECKING:
    from onnx import ModelProto
    from torch.export import ExportedProgram
    from torch.nn import Module


@dataclass(frozen=True, eq=False)
class TorchModule:
    """A module, with what `torch.export` needs to trace it, as the user gave them."""

    module: Module
    example_inputs: Any = None
    dynamic_shapes: Any = None


Source: TypeAlias = "str | os.PathLike[str] | bytes | ModelProto | ExportedProgram | Module"
CheckedSource: TypeAlias = "Path | bytes | ModelProto | ExportedProgram | TorchModule"
Kind: TypeAlias = Literal["onnx", "nf", "pytorch"]

_HEAD_BYTES = 256
_HUB_SCHEME = "hf:/"  # a `Path` folds the two slashes of hf:// into one
_ZIP = b"PK\x03\x04"
_PYTORCH_MEMBERS = ("/data.pkl", "/archive_format")
_EXPORT = "export the model to ONNX"
_SAVE = "load it in Python, and give netfold the module or a .pt2 file from torch.export.save"

# No ONNX file matches any of these: it starts with the tag of a ModelProto field.
_OTHER_CONTENT = (
    (rb"\Z", "is empty"),
    (rb"version https://git-lfs", "is a Git LFS pointer, not the model itself; fetch the model with `git lfs pull`"),
    (rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|head|\?xml)", "is a web page or XML, not a model; download the raw file"),
    (rb"PK\x03\x04.*(data\.pkl|FB..ZZ)", "is a PyTorch checkpoint or model that is cut short; fetch it again"),
    (rb"PK\x03\x04|\x1f\x8b|\xfd7zXZ|BZh", "is an archive, not a model; unpack it first"),
    (rb"\x80[\x02-\x05]", f"is a Python pickle, such as a checkpoint, which netfold does not open; {_SAVE}"),
    (rb'....\x00\x00\x00\x00\{"', f"is a safetensors file, which holds weights but no graph; {_SAVE}"),
    (rb"\x89HDF", f"is an HDF5 file, such as Keras saves, not an ONNX model; {_EXPORT}"),
    (rb"....TFL3", f"is a TFLite model, which netfold does not read; {_EXPORT}"),
    (rb"GGUF", f"is a GGUF file, which holds weights but no graph; {_EXPORT}"),
    (rb"\x89PNG|\xff\xd8\xff|GIF8", "is a picture, not a model"),
    (rb"\x93NUMPY", "is a NumPy array, not a model"),
    (rb"(\xef\xbb\xbf)?[\t\n\r -~]+\Z", "is text, not a binary ONNX model"),
)


def checked_source(source: Source, example_inputs: Any = None, dynamic_shapes: Any = None) -> CheckedSource:
    """The source as an importer takes it. Refuses what is plainly no model, and says what it is."""
    if _is_instance(source, "torch.nn", "Module"):
        module: Any = source
        return TorchModule(module, example_inputs, dynamic_shapes)
    checked = _checked(source)
    if example_inputs is not None or dynamic_shapes is not None:
        raise OptionError("example_inputs and dynamic_shapes are for a torch.nn.Module; other sources take shapes")
    return checked


def _checked(source: Any) -> CheckedSource:
    if isinstance(source, bytes | bytearray | memoryview):
        data = bytes(source)
        _refuse_other_content(data, "the data given as a model")
        return data
    if isinstance(source, str | os.PathLike):
        text = os.fspath(source)
        if text.startswith(_HUB_SCHEME):
            from netfold.importers.hub import fetch

            text = str(fetch(text))
        path = Path(os.path.expanduser(text))
        _refuse_other_content(path, str(path))
        return path
    if _is_instance(source, "onnx", "ModelProto") or _is_instance(source, "torch.export", "ExportedProgram"):
        in_memory: CheckedSource = source
        return in_memory
    if isinstance(source, dict) and any(_is_instance(item, "torch", "Tensor") for item in source.values()):
        mend = "build the module, call its load_state_dict and eval, and give netfold the module with example_inputs"
        raise ModelError(f"this is a state dict, which holds weights but no graph; {mend}")
    kinds = "a path, bytes, an onnx.ModelProto, a torch.nn.Module or a torch.export.ExportedProgram"
    raise ModelError(f"a model must be {kinds}, not a {type(source).__name__}")


def _is_instance(item: object, module: str, name: str) -> bool:
    """A framework that is not imported has made no object."""
    return isinstance(item, getattr(sys.modules.get(module), name, ()))


def kind_of(source: CheckedSource) -> Kind:
    if not isinstance(source, Path | bytes):
        return "onnx" if _is_instance(source, "onnx", "ModelProto") else "pytorch"
    head = _head(source)
    if head.startswith(MAGIC):
        return "nf"
    return "pytorch" if head.startswith(_ZIP) and _is_pytorch_archive(source) else "onnx"


def _is_pytorch_archive(source: Path | bytes) -> bool:
    import zipfile

    try:
        with zipfile.ZipFile(source if isinstance(source, Path) else io.BytesIO(source)) as archive:
            return any(name.endswith(_PYTORCH_MEMBERS) for name in archive.namelist())
    except zipfile.BadZipFile:
        return False


def _importer(source: CheckedSource) -> Any:
    """Only the importer that the content calls for is loaded."""
    kind = kind_of(source)
    if kind == "pytorch":
        require_extra("torch", "torch", f"{source} is a PyTorch file, which" if isinstance(source, Path) else "PyTorch")
    return importlib.import_module(f"netfold.importers.{'torch' if kind == 'pytorch' else kind}")


def import_source(source: CheckedSource, shapes: Shapes | None = None, outputs: Sequence[str] | None = None) -> Graph:
    graph: Graph = _importer(source).load(source, shapes, outputs)
    require_given_types(graph.inputs, shapes or {})
    return graph


def input_names(source: CheckedSource, outputs: Sequence[str] | None = None) -> list[str]:
    """In order, even for a source that cannot be imported until they have shapes."""
    importer = _importer(source)
    if hasattr(importer, "input_names"):
        return list(importer.input_names(source))
    return [value.name for value in importer.load(source, None, outputs).inputs]


def data_files(path: Path) -> tuple[str, ...]:
    """The files that hold a model's external data, relative to its folder."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        if kind_of(path) != "onnx" or content.find(b"location") < 0:  # the key that names such a file
            return ()

    from netfold.formats.onnx import summarise

    return summarise(path).data_files


def has_foreign_converters() -> bool:
    """Whether the user has registered an op, so that a file alone no longer decides its graph."""
    table = sys.modules.get("netfold.importers.onnx.table")
    return table is not None and bool(table.is_extended())


def _head(path: Path | bytes) -> bytes:
    if isinstance(path, bytes):
        return path[:_HEAD_BYTES]
    try:
        with path.open("rb") as file:
            return file.read(_HEAD_BYTES)
    except FileNotFoundError:
        raise ModelError(f"{path} does not exist") from None
    except IsADirectoryError:
        raise ModelError(f"{path} is a folder; name the model file in it") from None
    except OSError as error:
        raise ModelError(f"{path} cannot be read: {error.strerror}") from None


def _refuse_other_content(source: Path | bytes, name: str) -> None:
    head = _head(source)
    for pattern, problem in _OTHER_CONTENT if kind_of(source) == "onnx" else ():
        if re.match(pattern, head, re.DOTALL):
            raise ModelError(f"{name} {problem}")
