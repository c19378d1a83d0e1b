"""The models that are loaded, kept in step with the folder."""

from __future__ import annotations

import asyncio
import math
import time
from dataclasses import dataclass, field

from netfold.errors import NetfoldError
from netfold.serve.folder import draft_in, holds, is_upload, make_way, stamp_of, write_draft
from netfold.serve.journal import log
from netfold.serve.messages import Job
from netfold.serve.model import Model
from netfold.serve.settings import Settings
from netfold.system.stamps import Stamp

# Frames start a model's process no more often than this, while its file is being copied or if it keeps crashing.
_RESTART_SECONDS = 1.0
_MOST_UPLOADS = 8
# Frames take the place only of a model that has been idle this long, or two busy ones would unload each other.
_IDLE_SECONDS = 5.0


@dataclass
class _Entry:
    model: Model
    stamp: Stamp | None
    made: float = field(default_factory=time.monotonic)
    used: float = field(default_factory=time.monotonic)


class Library:
    """Names are those of files in the folder."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._entries: dict[str, _Entry] = {}
        self._uploads: dict[asyncio.Task[bool], str] = {}  # from the oldest

    def model(self, name: str, retry: bool = False) -> Model | None:
        """For the file as it is now, or None if there is none. Only `retry` gives a failed one another chance."""
        path = self._settings.folder / name
        stamp, entry = stamp_of(path), self._entries.get(name)
        if stamp is None:
            self._drop(name, "its file has gone")
            return None
        if entry is not None:
            stale = entry.stamp != stamp or entry.model.has_died or (retry and entry.model.has_failed)
            if not stale or (not retry and time.monotonic() - entry.made < _RESTART_SECONDS):
                if entry.stamp != stamp:
                    entry.model.stop("its file has changed")
                entry.used = time.monotonic()
                return entry.model
        elif not retry and (spare := self._spare()) and time.monotonic() - self._last_use(spare) < _IDLE_SECONDS:
            raise NetfoldError(f"there is no room for {name!r} beside the models in use; raise --max-models")
        return self._keep(Model(name, Job(path, self._settings.compilation)), stamp)

    async def may_be_outdated(self, name: str) -> bool:
        """A client names its model without a hash, so a file that a client once sent may no longer be its model."""
        return self._settings.uploads and await asyncio.to_thread(is_upload, self._settings.folder / name)

    def upload(self, name: str, content: memoryview) -> asyncio.Future[bool]:
        """Gives whether the model was good, and so has replaced the file. Uploads of one name take turns."""
        settings = self._settings
        if not settings.uploads:
            reason = f"uploads are off; put the file in {settings.folder}"
        elif len(content) > settings.upload_bytes:
            reason = f"its {len(content):,} bytes are more than --max-upload-mb allows"
        elif len(self._uploads) >= _MOST_UPLOADS:
            reason = f"{_MOST_UPLOADS} others are not settled yet"
        else:
            earlier = next((task for task, own in reversed(self._uploads.items()) if own == name), None)
            task = asyncio.create_task(self._take(name, content, earlier))
            self._uploads[task] = name
            task.add_done_callback(self._uploads.pop)
            return task
        log.error("the upload of %r was refused: %s", name, reason)
        refused: asyncio.Future[bool] = asyncio.Future()
        refused.set_result(False)
        return refused

    async def close(self) -> None:
        for name in list(self._entries):
            self._drop(name, "the server is stopping")
        for task in self._uploads:
            task.cancel()
        await asyncio.gather(*self._uploads, return_exceptions=True)

    async def _take(self, name: str, content: memoryview, earlier: asyncio.Task[bool] | None) -> bool:
        """Clients send the same file again and again, and it is compiled once."""
        if earlier is not None:
            await asyncio.wait([earlier])
        path, draft, model = self._settings.folder / name, draft_in(self._settings.folder), None
        if await asyncio.to_thread(holds, path, content) and (loaded := self.model(name, retry=True)):
            return await asyncio.shield(loaded.loading)
        writing = asyncio.get_running_loop().run_in_executor(None, write_draft, draft, content)
        try:
            await asyncio.shield(writing)
            model = Model(name, Job(draft, self._settings.compilation))
            if not await asyncio.shield(model.loading):
                return False
            if aside := make_way(path, draft):
                log.warning("the folder's own %r has moved to %s, to make way for an upload", name, aside)
            draft.replace(path)
            self._keep(model, stamp_of(path))
            model = None
            log.info("saved %r, of %d bytes", name, len(content))
            return True
        except OSError as error:
            log.error("the upload of %r could not be stored: %s", name, error)
            return False
        finally:
            if model is not None:
                model.stop("its upload was given up")
            await asyncio.wait([writing])
            draft.unlink(missing_ok=True)

    def _keep(self, model: Model, stamp: Stamp | None) -> Model:
        self._drop(model.name, "it was replaced")
        if name := self._spare():
            log.warning("unloading %r to make room; if it is in use, raise --max-models", name)
            self._drop(name, "it was unloaded to make room")
        self._entries[model.name] = _Entry(model, stamp)
        return model

    def _spare(self) -> str | None:
        """The model to unload before another is loaded, if one must be."""
        return min(self._entries, key=self._last_use) if len(self._entries) >= self._settings.most_models else None

    def _last_use(self, name: str) -> float:
        entry = self._entries[name]
        return entry.used if entry.model.problem is None else -math.inf

    def _drop(self, name: str, reason: str) -> None:
        if entry := self._entries.pop(name, None):
            entry.model.stop(reason)
