"""Running a .circle file in the real onert."""

from __future__ import annotations

import importlib
import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from netfold.errors import InputError
from netfold.exporters import Port
from netfold.ir import Array
from netfold.verification.runners.layouts import source_outputs, stored_inputs


def load(path: Path, ports: Sequence[Port], threads: int = 1) -> Callable[[Mapping[str, Array]], dict[str, Array]]:
    """A session is prepared for the sizes that it first meets, so other sizes get another."""
    os.environ["NUM_THREADS"] = str(threads)  # its Python interface has no such setting
    onert = importlib.import_module("onert")
    sessions: dict[tuple[tuple[int, ...], ...], Any] = {}

    def run(feeds: Mapping[str, Array]) -> dict[str, Array]:
        arrays = stored_inputs(path, ports, feeds)
        if not all(array.size for array in arrays):
            raise InputError("an input is empty, and onert has no empty tensors")
        shapes = tuple(array.shape for array in arrays)
        if shapes not in sessions:
            sessions.clear()
            with tempfile.TemporaryDirectory(prefix="netfold-") as folder:
                link = Path(folder, f"model{path.suffix.lower()}")  # it goes by the suffix, in lower case
                link.symlink_to(path.absolute())
                sessions[shapes] = onert.infer.session(str(link))
        return source_outputs(ports, sessions[shapes].infer(arrays))

    return run
