"""From PyTorch's symbolic sizes to netfold's."""

from __future__ import annotations

from typing import Any

from netfold.ir import Dim, dims


class Symbols:
    """What each of PyTorch's symbols stands for."""

    def __init__(self) -> None:
        self.known: dict[Any, Dim] = {}

    def learn(self, recorded: Any, size: Dim) -> None:
        if not isinstance(recorded, int) and recorded.node.expr.is_Symbol:
            self.known.setdefault(recorded.node.expr, size)

    def input_size(self, recorded: Any) -> Dim:
        if isinstance(recorded, int):
            return recorded
        return self.known.setdefault(recorded.node.expr, dims.symbol(str(recorded)))
