"""Saying what a file is when it is no model: a failed download, weights alone, or something else altogether."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from netfold import limits
from netfold.errors import ModelError
from netfold.importers.contents import SAVED_MODELS, head_of, is_whole, kind_of_content, open_zip

_NO_GRAPH = "which holds weights but no graph"
_TO_TORCH = "give netfold the module with example_inputs, or a .pt2 file from torch.export.save"
_FROM_STATE = f"build the module, call its load_state_dict and eval, and {_TO_TORCH}"
_FROM_PYTHON = "load it in Python, and give netfold the module or a .pt2 file from torch.export.save"
_CHECKPOINT = f"is part of a TensorFlow checkpoint, {_NO_GRAPH}; restore it into its model, and save a SavedModel"
_CHECKPOINT_DATA = r".*\.data-\d{5}-of-\d{5}"
_TABLE_END = bytes.fromhex("57fb808b247547db")  # of a LevelDB table, such as a checkpoint's index
_PICKLE_BYTES_READ = 1 << 24

_FAILED_DOWNLOADS = (
    (
        rb"(\xef\xbb\xbf)?version https://git-lfs",
        "is a Git LFS pointer, not the file itself; fetch it with `git lfs pull`",
    ),
    (
        rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|!-- |html|head|\?xml)",
        "is a web page or XML, not a model; download the raw file",
    ),
)
# No ONNX file matches any of these: it starts with the tag of a ModelProto field.
_OTHER_CONTENT = (
    (rb"\Z", "is empty"),
    *_FAILED_DOWNLOADS,
    (rb"PK\x03\x04.*(data\.pkl|FB..ZZ)", "is a PyTorch checkpoint or model that is cut short; fetch it again"),
    (rb"PK\x03\x04", "is a zip archive, such as a Keras or PyTorch model, that is cut short; fetch it again"),
    (
        rb"PK\x05\x06|\x1f\x8b|\xfd7zXZ|BZh|7z\xbc\xaf|Rar!|\x28\xb5\x2f\xfd",
        "is an archive, not a model; unpack it first",
    ),
    (rb"\x80[\x02-\x05]", f"is a Python pickle, such as a checkpoint, which netfold does not open; {_FROM_PYTHON}"),
    (rb'....\x00\x00\x00\x00\{"', f"is a safetensors file, {_NO_GRAPH}; {_FROM_PYTHON}"),
    (
        rb"\x89HDF",
        "is an HDF5 file: Keras weights with no graph, or a model as older Keras saves it;"
        " load it in Keras, and save the whole model as a .keras file",
    ),
    (rb"model_checkpoint_path:", _CHECKPOINT),
    (
        rb"\x08\x01\x12[\x80-\xff]{1,4}[\0-\x7f]\n",
        "is the graph of a SavedModel; name it saved_model.pb, beside its variables",
    ),
    (rb"7767517\s", "is an ncnn file, which netfold writes but does not read"),
    (rb"GGUF", f"is a GGUF file, {_NO_GRAPH}; export the model to ONNX"),
    (rb"\x89PNG|\xff\xd8\xff|GIF8", "is an image, not a model"),
    (rb"\x93NUMPY", "is a NumPy array, not a model"),
    (rb".{1,11}\Z", "is cut short, or no model: it has only a few bytes"),
    (rb"(\xef\xbb\xbf)?[\t\n\r -~]+\Z", "is text, and no model, or a model's text that is cut short"),
)


def refuse_other_content(source: Path | bytes, name: str) -> None:
    if isinstance(source, Path):
        if not os.path.lexists(source) and os.path.isfile(f"{source}.index"):
            raise ModelError(f"{name} {_CHECKPOINT}")
        if not is_whole(source):
            _refuse_broken_parts(source if source.is_dir() else source.parent)
            return
    head = head_of(source)
    if head.startswith(b"PK\x03\x04") and _is_archived_model(source, name):
        return
    if kind_of_content(source) != "onnx":
        return
    problem = _first_match(_OTHER_CONTENT, head)
    if head and not _first_match(_FAILED_DOWNLOADS, head) and _is_checkpoint(source):
        problem = _CHECKPOINT
    if problem:
        raise ModelError(f"{name} {problem}")


def failed_download(file: Path) -> str | None:
    """What a file of data is instead, as the end of a sentence."""
    return _first_match(_FAILED_DOWNLOADS, head_of(file))


def _first_match(problems: Iterable[tuple[bytes, str]], head: bytes) -> str | None:
    return next((problem for pattern, problem in problems if re.match(pattern, head, re.DOTALL)), None)


def _refuse_broken_parts(folder: Path) -> None:
    """Of a SavedModel, whose index says which data files there must be."""
    graph = next(folder / name for name in SAVED_MODELS if (folder / name).is_file())
    variables = [file for file in sorted(folder.glob("variables/variables.*")) if file.is_file()]
    for file in (graph, *variables):
        if problem := failed_download(file):
            raise ModelError(f"{file} {problem}")
    index = folder / "variables" / "variables.index"
    if not head_of(graph):
        raise ModelError(f"{graph} is empty")
    if index in variables and not _is_checkpoint(index):
        raise ModelError(f"{index} is {'cut short' if head_of(index) else 'empty'}; fetch it again")


def _is_checkpoint(source: Path | bytes) -> bool:
    if isinstance(source, bytes):
        return source.endswith(_TABLE_END)
    if re.fullmatch(_CHECKPOINT_DATA, source.name):  # bare numbers, with no mark of their own
        return True
    with suppress(OSError), source.open("rb") as file:
        file.seek(-len(_TABLE_END), os.SEEK_END)
        return file.read() == _TABLE_END
    return False


def _is_archived_model(source: Path | bytes, name: str) -> bool:
    """False for a zip that is cut short. A whole one that holds no model is refused."""
    if (archive := open_zip(source)) is None:
        return False
    with archive:
        limits.require_unpackable(archive, name)
        members = {member.partition("/")[2] or member: member for member in archive.namelist()}
        if "data.pkl" in members and not members.keys() & {"constants.pkl", "archive_format"}:
            pickled = b""
            with suppress(Exception), archive.open(members["data.pkl"]) as file:  # each compression has its own errors
                pickled = file.read(_PICKLE_BYTES_READ)
            raise ModelError(f"{name}: {_describe_checkpoint(pickled)}")
    if kind_of_content(source) != "onnx":
        return True
    if members and all(member.endswith(".npy") for member in members):
        raise ModelError(f"{name} is a .npz file of NumPy arrays, {_NO_GRAPH}; export the model that they belong to")
    raise ModelError(f"{name} is an archive, not a model; unpack it first")


def _describe_checkpoint(pickled: bytes) -> str:
    """Listing a pickle's opcodes runs none of them."""
    import pickletools

    with suppress(ValueError):
        if any(argument == "_modules" for _, argument, _ in pickletools.genops(pickled)):
            danger = "it is a whole module saved with torch.save, a pickle that would run code as it loads"
            return f"{danger}; if you trust it, load it yourself with torch.load, call .eval(), and {_TO_TORCH}"
    return f"it is a PyTorch checkpoint or state dict, {_NO_GRAPH}; {_FROM_STATE}"
