"""Checks graphs in a child process, which lasts until a runtime fails in it."""

from __future__ import annotations

import multiprocessing
import os
from collections.abc import Sequence
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any, Self

from fuzzing.generator.runtimes import Feeds, Outcome, check
from netfold import settings
from netfold.ir import Array, Graph
from netfold.ir.text import format_graph, parse_graph

_PATIENCE_SECONDS = 60


class Isolated:
    def __init__(self) -> None:
        self._child: tuple[BaseProcess, Connection[Any, Any]] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()

    def check(self, runtime: str, graph: Graph, all_feeds: Sequence[Feeds], variant: int = 0) -> Outcome:
        process, connection = self._child or self._start()
        weights: list[Array] = []
        connection.send((runtime, format_graph(graph, weights=weights), weights, all_feeds, variant))
        try:
            if connection.poll(_PATIENCE_SECONDS):
                outcome: Outcome = connection.recv()
                return outcome
            detail = f"it gave no answer in {_PATIENCE_SECONDS} seconds"
        except (EOFError, ConnectionError):
            process.join()
            detail = f"the process ended with the status {process.exitcode}"
        self._stop()
        return Outcome("crashes", detail)

    def _start(self) -> tuple[BaseProcess, Connection[Any, Any]]:
        context = multiprocessing.get_context("spawn")
        ours, theirs = context.Pipe()
        process = context.Process(target=_serve, args=(theirs,), daemon=True)
        process.start()
        theirs.close()
        self._child = process, ours
        return self._child

    def _stop(self) -> None:
        if self._child:
            process, connection = self._child
            process.kill()
            process.join()
            connection.close()
        self._child = None


def _serve(connection: Connection[Any, Any]) -> None:
    os.environ[settings.CACHE_MEGABYTES.variable] = "0"
    silence = os.open(os.devnull, os.O_WRONLY)  # the runtimes print
    os.dup2(silence, 1)
    os.dup2(silence, 2)
    while True:
        runtime, text, weights, all_feeds, variant = connection.recv()
        connection.send(check(runtime, parse_graph(text, weights=weights), all_feeds, variant))
