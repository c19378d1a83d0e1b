"""Finds the first layer on which the imported graph leaves the source's own runtime."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from netfold import targets
from netfold.errors import NetfoldError, UnsupportedError
from netfold.importers.signature import Shapes
from netfold.importers.sources import CheckedSource, import_source, kind_of
from netfold.ir import Array, Graph
from netfold.verification.agreement import compare_results
from netfold.verification.bisection.finding import Finding, Sample
from netfold.verification.comparison import Comparison
from netfold.verification.oracles import own_runtime

if TYPE_CHECKING:
    from netfold.importers.onnx.excerpts import Excerpts

_TENSORS_AT_ONCE = 128
_MOST_SUSPECTS = 32


@dataclass(frozen=True)
class Importer:
    source: CheckedSource
    shapes: Shapes | None
    feeds: Mapping[str, Array]
    tolerance: float | None

    def find(self, graph: Graph) -> Finding:
        """Nothing is fused here, so many values can be compared in one run."""
        excerpts = None
        if kind_of(self.source) == "onnx":
            from netfold.importers.onnx.excerpts import Excerpts

            excerpts = Excerpts(self.source, [output.name for output in graph.outputs])
        # TensorFlow's and TFLite's layers have the names of their results.
        layers = excerpts.layers if excerpts else {node.origin: node.origin for node in graph.nodes if node.inputs}
        wrong = (each for each in self._comparisons(list(layers)) if not each.ok)
        suspects = list(itertools.islice(wrong, 1 if excerpts is None else _MOST_SUSPECTS))
        if not suspects:
            return Finding("import", None, "no inner value differs, of those that the source's runtime gives out")
        if excerpts is None:
            (first,) = suspects
            return Finding("import", layers[first.name], f"its value {first.problem}", tensor=first.name)
        for suspect in suspects:
            try:
                sample = self._sample(excerpts, suspect.name)
                if sample is None:  # it is right on its own, and only magnifies the rounding before it
                    continue
            except NetfoldError:
                sample = None
            kind = excerpts.op_type(suspect.name)
            return Finding(
                "import", layers[suspect.name], f"its value {suspect.problem}", (kind,), sample, suspect.name
            )
        magnifier = layers[suspects[0].name]
        return Finding("unknown", None, f"each layer tried is right on its own, but {magnifier!r} magnifies rounding")

    def _comparisons(self, names: Sequence[str]) -> Iterator[Comparison]:
        """In order, without the values that either side cannot give out."""
        pending = [names[start : start + _TENSORS_AT_ONCE] for start in range(0, len(names), _TENSORS_AT_ONCE)]
        refusals = 0
        while pending and refusals < _TENSORS_AT_ONCE:
            part = pending.pop(0)
            try:
                yield from self._compared(self._loaded(part), self.source, self.feeds)[0]
            except NetfoldError:
                refusals += 1
                pending[:0] = [part[: len(part) // 2], part[len(part) // 2 :]] * (len(part) > 1)

    def _loaded(self, outputs: Sequence[str]) -> Graph:
        return import_source(self.source, self.shapes, outputs)

    def _compared(
        self, graph: Graph, source: CheckedSource, feeds: Mapping[str, Array]
    ) -> tuple[tuple[Comparison, ...], dict[str, Array]]:
        """The comparisons, and the results of the source's runtime."""
        if not all(value.name in feeds for value in graph.inputs):
            raise UnsupportedError("this part of the model needs other inputs")
        fed = {value.name: feeds[value.name] for value in graph.parameters if value.name in feeds}
        actual = targets.reference(graph).run(fed)
        expected = own_runtime(graph, source, edited=True).run(fed)
        return compare_results(graph, fed, actual, expected, self.tolerance), expected

    def _sample(self, excerpts: Excerpts, tensor: str) -> Sample | None:
        """The one node, on the operands that the source's runtime gives it, if that is still wrong."""
        names = excerpts.operands(tensor)
        operands = self._compared(self._loaded(names), self.source, self.feeds)[1] if names else {}
        model, feeds = excerpts.around(tensor, operands, self.feeds.keys())
        comparisons, expected = self._compared(import_source(model), model, feeds)
        return None if all(each.ok for each in comparisons) else Sample(partial(_write, model), feeds, expected, 1)


def _write(model: bytes, folder: Path) -> Path:
    path = folder / "model.onnx"
    path.write_bytes(model)
    return path
