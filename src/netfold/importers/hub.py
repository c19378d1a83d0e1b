"""`hf://owner/repo/file` sources, fetched into the Hugging Face cache."""

from __future__ import annotations

import posixpath
import re
from pathlib import Path
from urllib.parse import unquote

from netfold.errors import ModelError, UnsupportedError
from netfold.extras import install_command
from netfold.formats.nf import MAGIC

_SCHEME = r"hf:/{1,2}"
_ADDRESS = re.compile(_SCHEME + r"(?P<repo>[^/@]+/[^/@]+)(?:@(?P<early>[^/]+))?/(?P<file>[^@]+)(?:@(?P<late>.+))?")


def fetch(address: str) -> Path:
    """The model's file, with its external data beside it. `@revision` follows the repository or the file."""
    address = re.sub(_SCHEME, "hf://", address, count=1)
    parts = _ADDRESS.fullmatch(address)
    if parts is None or (parts["early"] and parts["late"]):
        raise ModelError(
            f"{address} must name a file, as in hf://owner/repo/model.onnx or hf://owner/repo@v2/model.onnx"
        )
    repo, file, revision = parts["repo"], parts["file"], unquote(parts["early"] or parts["late"] or "") or None
    path = _download(address, repo, file, revision)
    with path.open("rb") as opened:
        if opened.read(len(MAGIC)) == MAGIC:
            return path

    from netfold.formats.onnx import summarise

    # The cache names a snapshot's folder after its commit. A branch could move between two downloads.
    commit = path.parents[file.count("/")].name
    for location in summarise(path).data_files:
        if posixpath.isabs(location) or posixpath.normpath(location).split("/")[0] == "..":
            raise ModelError(f"{address} keeps its weights in {location!r}, which is outside the model's folder")
        beside = posixpath.normpath(posixpath.join(posixpath.dirname(file), location))
        _download(address, repo, beside, commit if re.fullmatch("[0-9a-f]{40}", commit) else revision)
    return path


def _download(address: str, repo: str, file: str, revision: str | None) -> Path:
    try:
        from huggingface_hub import errors, hf_hub_download
    except ImportError:
        raise UnsupportedError(f"{address} needs the extra `hub`; install it with {install_command('hub')}") from None
    problems = (
        (errors.GatedRepoError, f"{repo} is gated; accept its terms on the hub, and set HF_TOKEN"),
        (errors.RepositoryNotFoundError, f"there is no repository {repo}; if it is private, set HF_TOKEN"),
        (errors.RevisionNotFoundError, f"{repo} has no revision {revision!r}"),
        (errors.LocalEntryNotFoundError, f"{file} is not in the cache, and the hub cannot be reached"),
        (errors.EntryNotFoundError, f"{repo} has no file {file!r}"),
    )
    try:
        return Path(hf_hub_download(repo, file, revision=revision))
    except Exception as error:  # its errors and those of its HTTP client share no base
        problem = next((text for kind, text in problems if isinstance(error, kind)), f"it cannot be fetched: {error}")
        raise ModelError(f"{address}: {problem}") from error
