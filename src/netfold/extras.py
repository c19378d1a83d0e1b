"""Optional packages: whether one is here, and how to get it."""

from __future__ import annotations

import importlib.util
import json
from urllib.parse import unquote, urlparse

from netfold.errors import UnsupportedError


def is_installed(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except ValueError:  # it is imported, without a specification
        return True


def install_command(extra: str) -> str:
    """netfold is installed from a folder, which pip has recorded."""
    from importlib import metadata

    try:
        url = urlparse(json.loads(metadata.distribution("netfold").read_text("direct_url.json") or "{}").get("url", ""))
    except metadata.PackageNotFoundError:
        url = urlparse("")
    return f'`pip install "{unquote(url.path) if url.scheme == "file" else "path/to/netfold"}[{extra}]"`'


def require_extra(extra: str, module: str, subject: str) -> None:
    if not is_installed(module):
        raise UnsupportedError(f"{subject} needs the extra `{extra}`; install it with {install_command(extra)}")
