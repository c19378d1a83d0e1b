"""What a model may be given as, and telling from its first bytes when it is something else."""

from __future__ import annotations

import mmap
import os
import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from netfold.errors import ModelError
from netfold.formats.nf import MAGIC
from netfold.ir import Graph

if TYPE_CHECKING:
    from onnx import ModelProto

Source: TypeAlias = "str | os.PathLike[str] | bytes | ModelProto"
CheckedSource: TypeAlias = "Path | bytes | ModelProto"

_HEAD_BYTES = 256
_HUB_SCHEME = "hf:/"  # a `Path` folds the two slashes of hf:// into one
_EXPORT = "export the model to ONNX"

# No ONNX file matches any of these: it starts with the tag of a ModelProto field.
_OTHER_CONTENT = (
    (rb"\Z", "is empty"),
    (rb"version https://git-lfs", "is a Git LFS pointer, not the model itself; fetch the model with `git lfs pull`"),
    (rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|head|\?xml)", "is a web page or XML, not a model; download the raw file"),
    (rb"PK\x03\x04.*data\.pkl", f"is a PyTorch checkpoint, not an ONNX model; {_EXPORT}"),
    (rb"PK\x03\x04|\x1f\x8b|\xfd7zXZ|BZh", "is an archive, not a model; unpack it first"),
    (rb"\x80[\x02-\x05]", f"is a Python pickle, such as a checkpoint, not an ONNX model; {_EXPORT}"),
    (rb'....\x00\x00\x00\x00\{"', f"is a safetensors file, which holds weights but no graph; {_EXPORT}"),
    (rb"\x89HDF", f"is an HDF5 file, such as Keras saves, not an ONNX model; {_EXPORT}"),
    (rb"....TFL3", f"is a TFLite model, which netfold does not read; {_EXPORT}"),
    (rb"GGUF", f"is a GGUF file, which holds weights but no graph; {_EXPORT}"),
    (rb"\x89PNG|\xff\xd8\xff|GIF8", "is a picture, not a model"),
    (rb"\x93NUMPY", "is a NumPy array, not a model"),
    (rb"(\xef\xbb\xbf)?[\t\n\r -~]+\Z", "is text, not a binary ONNX model"),
)


def checked_source(source: Source) -> CheckedSource:
    """The source as an importer takes it. Refuses what is plainly no model, and says what it is."""
    if isinstance(source, bytes | bytearray | memoryview):
        data = bytes(source)
        _refuse_other_content(data[:_HEAD_BYTES], "the data given as a model")
        return data
    if isinstance(source, str | os.PathLike):
        text = os.fspath(source)
        if text.startswith(_HUB_SCHEME):
            from netfold.importers.hub import fetch

            text = str(fetch(text))
        path = Path(os.path.expanduser(text))
        _refuse_other_content(_head(path), str(path))
        return path

    import onnx

    if isinstance(source, onnx.ModelProto):
        return source
    raise ModelError(f"a model must be a path, bytes or an onnx.ModelProto, not a {type(source).__name__}")


def is_nf(source: CheckedSource) -> bool:
    head = _head(source) if isinstance(source, Path) else source
    return isinstance(head, bytes) and head.startswith(MAGIC)


def import_source(
    source: CheckedSource, shapes: Mapping[str, Sequence[int | str]] | None = None, outputs: Sequence[str] | None = None
) -> Graph:
    """Only the importer that the content calls for is loaded."""
    if isinstance(source, Path | bytes) and is_nf(source):
        from netfold.importers import nf

        return nf.load(source, shapes, outputs)

    from netfold.importers import onnx

    return onnx.load(source, shapes=shapes, outputs=outputs)


def data_files(path: Path) -> tuple[str, ...]:
    """The files that hold a model's external data, relative to its folder."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        if is_nf(path) or content.find(b"location") < 0:  # the key that names such a file; a search beats a parse
            return ()

    from netfold.formats.onnx import summarise

    return summarise(path).data_files


def has_foreign_converters() -> bool:
    """Whether the user has registered an op, so that a file alone no longer decides its graph."""
    table = sys.modules.get("netfold.importers.onnx.table")
    return table is not None and bool(table.is_extended())


def _head(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(_HEAD_BYTES)
    except FileNotFoundError:
        raise ModelError(f"{path} does not exist") from None
    except IsADirectoryError:
        raise ModelError(f"{path} is a folder; name the model file in it") from None
    except OSError as error:
        raise ModelError(f"{path} cannot be read: {error.strerror}") from None


def _refuse_other_content(head: bytes, name: str) -> None:
    for pattern, problem in _OTHER_CONTENT:
        if re.match(pattern, head, re.DOTALL):
            raise ModelError(f"{name} {problem}")
