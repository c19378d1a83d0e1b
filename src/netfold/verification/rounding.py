"""The rule for graphs that quantize their activations.

Two correct runtimes round a few sums differently, and later layers spread that until outputs lie many steps apart.
How far depends on the model and its inputs, so it is measured: the graph is run again with each rounding disturbed.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from netfold.ir import Array, Graph, Output, dtypes
from netfold.ir.verifier import all_nodes
from netfold.ops.quant_params import QuantParams
from netfold.ops.quantized_layers import sources_of
from netfold.runtime.magnitudes import small_parts
from netfold.verification.comparison import TOLERANCE, Comparison, compare
from netfold.verification.dither import dithering, rounds_activation, trials

_MEAN_MARGIN = 2
_PEAK_MARGIN = 4
_FREE_STEPS = 2  # over a whole output: a short one may not move in any trial, and yet lie near a tie


def quantizes_activations(graph: Graph) -> bool:
    return any(map(rounds_activation, all_nodes(graph)))


def compare_quantized(
    graph: Graph,
    feeds: Mapping[str, Array],
    actual: Mapping[str, Array],
    expected: Mapping[str, Array],
    tolerance: float,
    allows_rounding: bool,
    requantized: bool,
) -> dict[str, Comparison]:
    """For the outputs that are beyond `tolerance` as a whole or in a small part. Both sides have the same types."""
    gaps: list[_Gap] = []
    for output in (output for output in graph.outputs if output.name in actual):
        ours, theirs = actual[output.name], expected[output.name]
        parts = small_parts([theirs]) if dtypes.is_float(theirs.dtype) and theirs.size else []
        found = (_Gap(output, part, ours, theirs, tolerance, allows_rounding) for part in (None, *parts) if ours.size)
        gaps += (gap for gap in found if not gap.strict.ok or gap.counts_steps)
    if gaps and allows_rounding:
        runs = trials(graph, feeds, dithering(1 if requantized else 0.5))
        plain = next(runs)
        for run in runs:  # the allowance only grows, so stopping early changes no verdict
            for gap in gaps:
                gap.widen(run[gap.name], plain[gap.name])
            if all(gap.is_explained for gap in gaps):
                break
    verdicts = [gap.verdict() if allows_rounding else gap.strict for gap in reversed(gaps)]
    return {each.name: each for each in sorted(verdicts, key=lambda each: not each.ok)}  # the last of a name counts


class _Gap:
    """The distance between two runtimes on one output, beside the most that disturbed rounding has moved it.

    A `part` of the output is an axis and indices along it. With a tolerance alone, quantized integers `count_steps`:
    they are compared as the numbers that they stand for.
    """

    def __init__(
        self,
        output: Output,
        part: tuple[int, Array] | None,
        actual: Array,
        expected: Array,
        tolerance: float,
        allows_rounding: bool,
    ) -> None:
        value, self.name, self._part, self._shape = output.value, output.name, part, expected.shape
        params, is_float = QuantParams.of(sources_of(value)[0]), dtypes.is_float(value.dtype)
        actual, expected = self._taken(actual), self._taken(expected)
        self.counts_steps = params is not None and not is_float and not allows_rounding
        if params and self.counts_steps:
            actual, expected = (
                (side.astype(np.float64) - params.zeros.mean()) * params.scale for side in (actual, expected)
            )
        self._where = f"in {len(part[1])} small channels of axis {part[0]} " if part else ""
        strict = compare(actual, expected, tolerance, self.name)
        self.strict = replace(strict, problem=strict.problem and self._where + strict.problem)
        self._is_label = not is_float and not params and value.dtype.itemsize > 1  # such as a class: equal, or not
        self._unit = params.scale if params and is_float else 1.0
        self._step = self._unit if params else 0.0
        distances = self._distances(actual, expected)
        self._mean, self._peak, self._count = float(distances.mean()), float(distances.max()), distances.size
        self._mean_noise = self._peak_noise = 0.0
        finite = expected[np.isfinite(expected)].astype(np.float64)
        self._spread = float(np.abs(finite - finite.mean()).mean()) if finite.size else 0.0

    def _taken(self, array: Array) -> Array:
        return array.take(self._part[1], self._part[0]) if self._part else array

    def _distances(self, left: Array, right: Array) -> Array:
        with np.errstate(all="ignore"):
            same = (left == right) | ((left != left) & (right != right))
            apart = 1.0 if self._is_label else np.abs(left.astype(np.float64) - right.astype(np.float64))
        return np.where(same, 0.0, np.where(np.isnan(apart), np.inf, apart))

    def widen(self, trial: Array, plain: Array) -> None:
        if trial.shape == plain.shape and trial.size and (not self._part or trial.shape == self._shape):
            noise = np.nan_to_num(self._distances(self._taken(trial), self._taken(plain)), posinf=0)
            self._mean_noise = max(self._mean_noise, float(noise.mean()))
            self._peak_noise = max(self._peak_noise, float(noise.max()))

    @property
    def _allowed(self) -> tuple[float, float]:
        """On average, and in any one element."""
        step = self._step * (1 + TOLERANCE)
        free = step * min(1, _FREE_STEPS / self._count)
        return _MEAN_MARGIN * self._mean_noise + free, max(_PEAK_MARGIN * self._peak_noise, step)

    @property
    def is_explained(self) -> bool:
        return self._mean <= self._allowed[0] and self._peak <= self._allowed[1]

    def verdict(self) -> Comparison:
        strict = self.strict
        if not self._mean_noise and not self._step:
            return strict
        mean, peak, most_mean, most = (each / self._unit for each in (self._mean, self._peak, *self._allowed))
        if self._is_label:
            words = f"differs in {mean:.1%} of its elements, where rounding explains {min(most_mean, 1):.1%}"
        else:
            words = (
                f"{self._where}differs by {mean:.3g}{' steps' * bool(self._step)} on average and {peak:.3g} at most,"
                f" where rounding explains {most_mean:.3g} and {most:.3g}"
            )
        if not self.is_explained:
            return replace(strict, problem=words)
        is_vague = self._allowed[0] >= self._spread and not self._is_label
        words += "; that is as much as its elements vary, which proves little, so try real inputs" * is_vague
        return replace(strict, problem="", rounding=words, proves_little=is_vague)
