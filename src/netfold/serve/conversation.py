"""What each of Frigate's requests is answered with."""

from __future__ import annotations

import asyncio
import time
from dataclasses import dataclass

from netfold.serve import protocol
from netfold.serve.folder import file_name
from netfold.serve.journal import Journal, log
from netfold.serve.library import Library
from netfold.serve.protocol import NOTHING_SEEN, Ask, Detect, Request, Upload
from netfold.serve.settings import Settings

MOST_CLIENTS = 1024
_LONGEST_DELAY_SECONDS = 30


@dataclass
class _Client:
    """`accepted` is what its handshake was told. `delay` is how late its last reply was while it had no `name`."""

    name: str | None = None
    accepted: bool = False
    upload: asyncio.Future[bool] | None = None
    delay: float = 0


class Conversations:
    """A frame does not name its model, so each connection is remembered with the one of its last handshake."""

    def __init__(self, settings: Settings, library: Library, journal: Journal) -> None:
        self._settings, self._library, self._journal = settings, library, journal
        self._clients: dict[bytes, _Client] = {}  # from the least to the most recently heard

    async def answer(self, identity: bytes, request: Request) -> bytes:
        if isinstance(request, Detect):
            return await self._detect(self._remember(identity, self._clients.get(identity, _Client())), request)
        if isinstance(request, Ask):
            return await self._ask(self._remember(identity, _Client()), file_name(request.name))
        if isinstance(request, Upload):
            return await self._upload(self._remember(identity, _Client()), request)
        self._journal.warn(("malformed", request.reason[:8]), f"a request was refused: {request.reason}")
        return request.reply

    def _remember(self, identity: bytes, client: _Client) -> _Client:
        self._clients.pop(identity, None)
        self._clients[identity] = client
        if len(self._clients) > MOST_CLIENTS:
            del self._clients[next(iter(self._clients))]
        return client

    async def _ask(self, client: _Client, name: str) -> bytes:
        client.name = name
        if await self._library.may_be_outdated(name):
            client.upload = asyncio.Future()  # it sees nothing until it has sent its own copy
            return protocol.ask_reply(False, False)
        model = self._library.model(name, retry=True)
        deadline = time.monotonic() + self._settings.handshake_seconds
        if model is None and not self._settings.uploads:
            self._journal.warn(("missing", name), f"{name!r} is not in {self._settings.folder}, and uploads are off")
        while model is not None:
            client.accepted = await self._is_hopeful(name, model.loading, deadline)
            if client.accepted or (latest := self._library.model(name)) is model:
                break
            model = latest  # the file was replaced meanwhile
        # Frigate gives up on a model that is available but not loaded, and sends its own copy of an unavailable one.
        available = client.accepted or (model is not None and not self._settings.uploads)
        return protocol.ask_reply(available, client.accepted)

    async def _upload(self, client: _Client, request: Upload) -> bytes:
        client.name = file_name(request.name)
        client.upload = self._library.upload(client.name, request.content)
        deadline = time.monotonic() + self._settings.handshake_seconds
        client.accepted = await self._is_hopeful(client.name, client.upload, deadline)
        return protocol.upload_reply(client.accepted)

    async def _is_hopeful(self, name: str, loading: asyncio.Future[bool], deadline: float) -> bool:
        """Frigate never repeats a first handshake that failed, so a compile that goes on counts as a success."""
        await asyncio.wait([loading], timeout=max(0, deadline - time.monotonic()))
        if not loading.done():
            log.warning("%r is still compiling; its client is told to go ahead, and sees nothing until then", name)
        return not loading.done() or loading.result()

    async def _detect(self, client: _Client, request: Detect) -> bytes:
        start, name, upload = time.monotonic(), client.name, client.upload
        if name is None:
            return await self._make_it_ask(client)
        if upload is not None and not (upload.done() and upload.result()):
            return self._blind(name, "its upload failed" if upload.done() else "its upload is not yet compiled")
        model = self._library.model(name)
        if model is None:
            return await self._make_it_ask(client) if client.accepted else self._blind(name, "there is no such file")
        result = await model.detect(request)
        if result.problem is not None:
            return self._blind(name, result.problem)
        self._journal.record(name, time.monotonic() - start)
        return result.reply

    def _blind(self, name: str, problem: str) -> bytes:
        self._journal.warn((name, problem[:24]), f"{name!r} sees nothing: {problem}")
        return NOTHING_SEEN

    async def _make_it_ask(self, client: _Client) -> bytes:
        """Frigate names its model again only after a timeout, so a prompt reply would leave it blind for good.

        ZeroMQ reconnects unnoticed when a server restarts. The delay doubles until it passes the client's timeout.
        """
        self._journal.warn("unknown", "a client has no model here; its reply is held back so that it asks for one")
        client.delay = min(max(2 * client.delay, 1.5 * self._settings.timeout_seconds), _LONGEST_DELAY_SECONDS)
        await asyncio.sleep(client.delay)
        return NOTHING_SEEN
