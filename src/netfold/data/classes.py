"""The top classes of a classifier's output."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from netfold import ops
from netfold.data.labels import Labels
from netfold.data.quantization import output_quantization
from netfold.ir import Array, Output, Value, dtypes, format_shape
from netfold.ops.quantized_layers import sources_of

_SUM_SLACK = 1e-2


@dataclass(frozen=True)
class Guess:
    """Integers that have no scale give no `probability`."""

    index: int
    label: str
    score: float
    probability: float | None


def top_classes(
    results: Mapping[str, Array], labels: Labels, count: int, outputs: Sequence[Output] = ()
) -> tuple[str, list[list[Guess]]]:
    """The first result with a score for each label, and the best guesses for each of its samples.

    `outputs` are those of the graph, which tell what the results stand for.
    """
    values = {output.name: output.value for output in outputs}
    for name, array in results.items():
        shape = array.shape[:1] + tuple(size for size in array.shape[1:] if size != 1)
        names = labels.for_classes(shape[-1]) if len(shape) in (1, 2) else None
        if names is not None:
            scores, slack = _real_scores(array, values[name], name) if name in values else (array, 0.0)
            return name, [_guesses(row, names, count, slack) for row in scores.reshape(-1, len(names))]
    shapes = ", ".join(f"{name!r} is {format_shape(array.shape)}" for name, array in results.items())
    raise labels.misfit(f"no output has that many classes: {shapes}")


def probabilities(scores: Array, slack: float = 0) -> Array:
    """The scores themselves where they are probabilities already, and otherwise their softmax.

    `slack` is how far each of such scores may move their sum from 1.
    """
    wide = scores.astype(np.float64)
    if wide.min() >= 0 and abs(wide.sum() - 1) < _SUM_SLACK + slack * wide.size:
        return wide.clip(0, 1)
    with np.errstate(invalid="ignore"):
        weights = np.exp(wide - wide.max())
        return np.asarray(weights / weights.sum())


def _real_scores(array: Array, value: Value, name: str) -> tuple[Array, float]:
    """With their slack. Rounding moves each by half a step, and a sigmoid's need not add up at all."""
    quantization = output_quantization(value, name)
    if quantization and not dtypes.is_float(array.dtype):
        array = quantization.dequantize(array)
    if _is_probability(value):
        return array, np.inf
    ends_at_one = quantization is not None and quantization.bounds[1] <= 1 + _SUM_SLACK
    return array, quantization.scale / 2 if quantization and ends_at_one else 0.0


def _is_probability(value: Value) -> bool:
    source, *others = sources_of(value)
    while not others and isinstance(source.op, ops.Quantize | ops.Dequantize | ops.Cast):
        source, *others = sources_of(source.operands[0])
    return not others and source.op is not None and source.op.label in ("softmax", "sigmoid")


def _guesses(scores: Array, names: list[str], count: int, slack: float) -> list[Guess]:
    shares = probabilities(scores, slack).tolist() if dtypes.is_float(scores.dtype) else [None] * len(names)
    best = np.argsort(-scores.astype(np.float64), kind="stable")[:count].tolist()
    return [Guess(index, names[index], float(scores[index]), shares[index]) for index in best]
