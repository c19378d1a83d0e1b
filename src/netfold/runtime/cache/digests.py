"""What a model's files hold, in a few bytes. SHA-256, since a model may come from someone who wants a collision."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, field
from pathlib import Path

from netfold.runtime.cache.store import Cache
from netfold.system.stamps import Stamp, stamp


@dataclass(frozen=True)
class Content:
    """Only the digest shows in a key. The stamp reveals a file that was changed and then changed back."""

    digest: str
    stamp: Stamp | None = field(default=None, repr=False)


def content_of(source: Path | bytes, cache: Cache) -> Content:
    """A file is read only if its stamp is new. Raises OSError where it has no one content."""
    if isinstance(source, bytes):
        return Content(hashlib.sha256(source).hexdigest())
    if not source.is_file():
        raise OSError(f"{source} is not a regular file")
    before = stamp(source)
    key = (str(source.resolve()), before)
    if entry := cache.read("digest", key):
        return Content(entry.record, before)
    settled = before.is_settled()
    with source.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    if stamp(source) != before:
        raise OSError(f"{source} is being written")
    if settled:
        cache.write("digest", key, digest)
    return Content(digest, before)
