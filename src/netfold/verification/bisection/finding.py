"""What a bisection has found."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from netfold.ir import Array


@dataclass(frozen=True)
class Sample:
    """A small model that shows the fault. `write` puts it in a folder, and gives its path."""

    write: Callable[[Path], Path]
    feeds: Mapping[str, Array]
    expected: Mapping[str, Array]
    ops: int


@dataclass(frozen=True)
class Finding:
    """`names` are those of the rule, the kernels or the source's op, and `difference` is what the sample shows.

    `layer` is None where the inner values cannot be compared, and `difference` then says why. Where there is no
    sample, `tensor` names the wrong value in the source.
    """

    cause: Literal["import", "rule", "kernel", "unknown"]
    layer: str | None
    difference: str
    names: tuple[str, ...] = ()
    sample: Sample | None = None
    tensor: str | None = None

    def __str__(self) -> str:
        names = ", ".join(self.names)
        cause = {
            "import": f"the import{f' of {names}' * bool(names)}: the unoptimised graph on ref is already different",
            "rule": f"the rule {names}",
            "kernel": f"{'one of the kernels' if len(self.names) > 1 else 'the kernel'} {names}",
            "unknown": "not found",
        }[self.cause]
        layer = "not found" if self.layer is None else repr(self.layer)
        return f"first wrong layer: {layer}\n  cause: {cause}\n  {self.difference}"
