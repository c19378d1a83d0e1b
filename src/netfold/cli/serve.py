"""`netfold serve`."""

from __future__ import annotations

import logging
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from netfold.cli.options import CompileOptions
from netfold.extras import require_extra
from netfold.names import printable
from netfold.serve.settings import DEFAULT_ENDPOINT, Settings

_LONGEST_LINE = 1000


class Protocol(StrEnum):
    FRIGATE = "frigate"


class _Lines(logging.Formatter):
    """One line for each record, whatever names a client or a model has put in it."""

    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record)[:_LONGEST_LINE])


def serve(
    protocol: Annotated[Protocol, typer.Argument(help="The program to serve.")],
    models: Annotated[Path, typer.Option(metavar="DIR", help="The folder of ONNX and TFLite files, and of uploads.")],
    compilation: CompileOptions,
    endpoint: Annotated[
        str, typer.Option("--endpoint", metavar="ENDPOINT", help="ipc://PATH or tcp://ADDRESS:PORT.")
    ] = DEFAULT_ENDPOINT,
    allow_remote: Annotated[
        bool, typer.Option("--allow-remote", help="Allow an address beyond loopback. There is no authentication.")
    ] = False,
    upload: Annotated[bool, typer.Option(help="Take models from clients, or serve only the folder.")] = True,
    max_upload_mb: Annotated[int, typer.Option(min=1, max=2048, metavar="N", help="The largest upload.")] = 512,
    max_models: Annotated[int, typer.Option(min=1, metavar="N", help="How many models stay loaded.")] = 8,
    handshake_seconds: Annotated[
        float, typer.Option(min=0, max=25, metavar="S", help="How long a handshake waits for a compile.")
    ] = 20,
    timeout_ms: Annotated[
        int, typer.Option(min=1, metavar="N", help="Frigate's request_timeout_ms, for the warning that nears it.")
    ] = 200,
) -> None:
    """Be the object detector of Frigate, the video recorder."""
    require_extra("serve", "zmq", f"`netfold serve {protocol}`")

    from netfold.serve import frigate
    from netfold.serve.journal import log

    settings = Settings(
        endpoint=endpoint,
        folder=models.expanduser().absolute(),
        compilation=asdict(compilation),
        allow_remote=allow_remote,
        uploads=upload,
        upload_bytes=max_upload_mb << 20,
        most_models=max_models,
        handshake_seconds=handshake_seconds,
        timeout_seconds=timeout_ms / 1000,
    )
    handler = logging.StreamHandler()
    handler.setFormatter(_Lines("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        frigate.serve(settings)
    finally:
        log.removeHandler(handler)
