"""Telling a file's format from its content, and what it is when it is no model."""

from __future__ import annotations

import io
import re
from pathlib import Path
from typing import Literal, TypeAlias

from netfold.errors import ModelError
from netfold.formats.nf import MAGIC

Kind: TypeAlias = Literal["onnx", "nf", "torch", "tensorflow", "tflite"]  # the name of its importer

_HEAD_BYTES = 256
_SAVED_MODELS = ("saved_model.pb", "saved_model.pbtxt")
_SAVE = "load it in Python, and give netfold the module or a .pt2 file from torch.export.save"

_HEADS: tuple[tuple[bytes, Kind], ...] = (
    (re.escape(MAGIC), "nf"),
    (rb"....(TFL3|CIR0)", "tflite"),
    (rb"\n[\x80-\xff]{0,4}[\0-\x7f]\n[\x80-\xff]?[\0-\x7f][!-~]+(\x12|\Z)", "tensorflow"),  # a node: its name, its op
    (rb"(\xef\xbb\xbf)?(\s|#[^\n]*\n)*(node|library|versions)\s*:?\s*[{<]", "tensorflow"),
)
# By the end of a member's name.
_ARCHIVES: dict[str, Kind] = {"/data.pkl": "torch", "/archive_format": "torch", "model.weights.h5": "tensorflow"}

# No ONNX file matches any of these: it starts with the tag of a ModelProto field.
_OTHER_CONTENT = (
    (rb"\Z", "is empty"),
    (rb"version https://git-lfs", "is a Git LFS pointer, not the model itself; fetch the model with `git lfs pull`"),
    (rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|head|\?xml)", "is a web page or XML, not a model; download the raw file"),
    (rb"PK\x03\x04.*(data\.pkl|FB..ZZ)", "is a PyTorch checkpoint or model that is cut short; fetch it again"),
    (rb"PK\x03\x04|\x1f\x8b|\xfd7zXZ|BZh", "is an archive, not a model; unpack it first"),
    (rb"\x80[\x02-\x05]", f"is a Python pickle, such as a checkpoint, which netfold does not open; {_SAVE}"),
    (rb'....\x00\x00\x00\x00\{"', f"is a safetensors file, which holds weights but no graph; {_SAVE}"),
    (rb"\x89HDF", "is an HDF5 file, such as older Keras saves; load it in Keras, and save it as a .keras file"),
    (rb"7767517\s", "is an ncnn file, which netfold writes but does not read"),
    (rb"GGUF", "is a GGUF file, which holds weights but no graph; export the model to ONNX"),
    (rb"\x89PNG|\xff\xd8\xff|GIF8", "is a picture, not a model"),
    (rb"\x93NUMPY", "is a NumPy array, not a model"),
    (rb"(\xef\xbb\xbf)?[\t\n\r -~]+\Z", "is text, and no model"),
)


def kind_of_content(source: Path | bytes) -> Kind:
    """ONNX has no mark of its own, so it is whatever has no other."""
    if isinstance(source, Path) and _is_saved_model(source):
        return "tensorflow"
    head = _head(source)
    if head.startswith(b"PK\x03\x04"):
        members = _members(source)
        return next((kind for end, kind in _ARCHIVES.items() if any(name.endswith(end) for name in members)), "onnx")
    return next((kind for pattern, kind in _HEADS if re.match(pattern, head, re.DOTALL)), "onnx")


def refuse_other_content(source: Path | bytes, name: str) -> None:
    for pattern, problem in _OTHER_CONTENT if kind_of_content(source) == "onnx" else ():
        if re.match(pattern, _head(source), re.DOTALL):
            raise ModelError(f"{name} {problem}")


def is_whole(path: Path) -> bool:
    """False where other files belong to the model without being named in it."""
    return not _is_saved_model(path)


def _is_saved_model(path: Path) -> bool:
    if path.is_dir():
        return any((path / name).is_file() for name in _SAVED_MODELS)
    return path.name in _SAVED_MODELS and _head(path).startswith((b"\x08\x01\x12", b"saved_model", b"meta_graphs"))


def _members(source: Path | bytes) -> list[str]:
    import zipfile

    try:
        with zipfile.ZipFile(source if isinstance(source, Path) else io.BytesIO(source)) as archive:
            return archive.namelist()
    except zipfile.BadZipFile:
        return []


def _head(path: Path | bytes) -> bytes:
    if isinstance(path, bytes):
        return path[:_HEAD_BYTES]
    try:
        with path.open("rb") as file:
            return file.read(_HEAD_BYTES)
    except FileNotFoundError:
        raise ModelError(f"{path} does not exist") from None
    except IsADirectoryError:
        raise ModelError(f"{path} is a folder, and no SavedModel; name the model file in it") from None
    except OSError as error:
        raise ModelError(f"{path} cannot be read: {error.strerror}") from None
