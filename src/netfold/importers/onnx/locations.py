"""Where a model's external data may lie."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

_SHARED_STORE_MARKER = ".huggingface-shared-blobs"


def is_own_data(model: Path, location: str, file: Path) -> bool:
    """Whether `file`, the real path behind `location`, belongs to the model.

    The model's text may name only what lies in its folder. A link there may lead where the model's own link does, or
    to the blobs of the Hugging Face cache that holds the model.
    """
    if file.is_relative_to(model.parent.resolve()):
        return True
    if Path(location).is_absolute() or ".." in Path(location).parts:
        return False
    return any(file.is_relative_to(folder) for folder in (model.resolve().parent, *_blob_folders(model)))


def _blob_folders(model: Path) -> Iterator[Path]:
    """CACHE/REPOSITORY/snapshots/COMMIT/FILE links into CACHE/REPOSITORY/blobs, and that perhaps into CACHE/blobs."""
    for folder in (*(model.parent.resolve() / model.name).parents, *model.resolve().parents):
        is_in_repository = folder.name in ("snapshots", "blobs") and "--" in folder.parent.name
        if is_in_repository:
            yield folder.parent / "blobs"
        shared = folder.parent.parent / "blobs" if is_in_repository else folder
        if shared.name == "blobs" and (shared / _SHARED_STORE_MARKER).is_file():
            yield shared
