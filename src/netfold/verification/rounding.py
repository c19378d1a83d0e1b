"""The rule for graphs that quantise their activations.

Two correct runtimes round a few sums differently, and later layers spread that until outputs lie many steps apart.
How far depends on the model and its inputs, so it is measured: the graph is run again with each rounding disturbed.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from netfold import targets
from netfold.errors import InputError
from netfold.exporters.preparation import all_nodes
from netfold.ir import Array, Graph, Value, dtypes
from netfold.ops import Assume, Concat, Dequantize, Pad, Quantize, Reshape, Slice, Transpose
from netfold.ops.constants import constant_array
from netfold.runtime.executable import Options
from netfold.verification.comparison import TOLERANCE, Comparison, compare, compare_outputs
from netfold.verification.dither import disturbed, rounds_activation

_TRIALS = 16
_MEAN_MARGIN = 2
_PEAK_MARGIN = 4
_FREE_STEPS = 2  # over a whole output: a short one may not move in any trial, and yet lie near a tie
_MOVES = (Assume, Concat, Pad, Reshape, Slice, Transpose)


def quantises_activations(graph: Graph) -> bool:
    return any(map(rounds_activation, all_nodes(graph)))


def compare_results(
    graph: Graph,
    feeds: Mapping[str, Array],
    actual: Mapping[str, Array],
    expected: Mapping[str, Array],
    tolerance: float | None = None,
    *,
    usual: float = TOLERANCE,
    requantised: bool = False,
) -> tuple[Comparison, ...]:
    """Two runtimes' outputs of `graph` for `feeds`. A `tolerance` decides alone, and otherwise `usual` is tried first.

    `requantised` says that one of them has chosen its own steps, which may be twice as wide.
    """
    found = {each.name: each for each in compare_outputs(actual, expected, usual if tolerance is None else tolerance)}
    doubtful = [
        output
        for output in graph.outputs
        if output.name in actual.keys() & expected.keys()
        and not found[output.name].ok
        and (actual[output.name].shape, actual[output.name].dtype)
        == (expected[output.name].shape, expected[output.name].dtype)
    ]
    if not doubtful or not quantises_activations(graph):
        return tuple(found.values())
    if tolerance is not None:
        for output in doubtful:
            if dtypes.is_integer(output.dtype) and (grid := _grid(output.value)):
                step, zero = grid
                ours, theirs = ((side[output.name].astype(np.float64) - zero) * step for side in (actual, expected))
                found[output.name] = compare(ours, theirs, tolerance, output.name)
        return tuple(found.values())

    gaps = [_Gap(output.name, output.value, actual[output.name], expected[output.name]) for output in doubtful]
    trials = _trials(graph, feeds, reach=1 if requantised else 0.5)
    plain = next(trials)
    for trial in trials:  # the allowance only grows, so stopping early changes no verdict
        for gap in gaps:
            gap.widen(trial[gap.name], plain[gap.name])
        if all(gap.is_explained for gap in gaps):
            break
    return tuple((found | {gap.name: gap.verdict(found[gap.name]) for gap in gaps}).values())


def _trials(graph: Graph, feeds: Mapping[str, Array], reach: float) -> Iterator[dict[str, Array]]:
    """The outputs as the graph rounds, and then with each rounding disturbed by up to `reach` steps."""
    yield targets.compile_graph(graph, "ref", Options()).run(feeds)
    program = targets.compile_graph(disturbed(graph, reach, np.random.default_rng(0)), "ref", Options())
    for _ in range(_TRIALS):
        try:
            yield program.run(feeds)
        except InputError:  # a disturbed index has left its table
            continue


def _grid(value: Value) -> tuple[float, float] | None:
    """The scale and the zero point of a value that was rounded last, and has at most been moved since."""
    while isinstance(value.op, _MOVES):
        value = value.operands[0]
    if not isinstance(value.op, Quantize | Dequantize):
        return None
    scale, zero = map(constant_array, value.operands[1:])
    return None if scale is None or zero is None else (float(np.abs(scale).max()), float(zero.mean()))


class _Gap:
    """The distance between two runtimes on one output, beside the most that disturbed rounding has moved it."""

    def __init__(self, name: str, value: Value, actual: Array, expected: Array) -> None:
        grid, is_float = _grid(value), dtypes.is_float(value.dtype)
        self.name = name
        self._is_label = not is_float and not grid and value.dtype.itemsize > 1  # such as a class: equal, or not
        self._unit = grid[0] if grid and is_float else 1.0
        self._step = self._unit if grid else 0.0
        distances = self._distances(actual, expected)
        self._mean, self._peak, self._count = float(distances.mean()), float(distances.max()), distances.size
        self._mean_noise = self._peak_noise = 0.0
        finite = expected[np.isfinite(expected)].astype(np.float64)
        self._spread = float(np.abs(finite - finite.mean()).mean()) if finite.size else 0.0

    def _distances(self, left: Array, right: Array) -> Array:
        with np.errstate(all="ignore"):
            same = (left == right) | ((left != left) & (right != right))
            apart = 1.0 if self._is_label else np.abs(left.astype(np.float64) - right.astype(np.float64))
        return np.where(same, 0.0, np.where(np.isnan(apart), np.inf, apart))

    def widen(self, trial: Array, plain: Array) -> None:
        if trial.shape == plain.shape and trial.size:
            noise = np.nan_to_num(self._distances(trial, plain), posinf=0)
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

    def verdict(self, strict: Comparison) -> Comparison:
        if not self._mean_noise and not self._step:
            return strict
        mean, peak, most_mean, most = (each / self._unit for each in (self._mean, self._peak, *self._allowed))
        if self._is_label:
            words = f"differs in {mean:.1%} of its elements, where rounding explains {min(most_mean, 1):.1%}"
        else:
            words = (
                f"differs by {mean:.3g}{' steps' * bool(self._step)} on average and {peak:.3g} at most,"
                f" where rounding explains {most_mean:.3g} and {most:.3g}"
            )
        if not self.is_explained:
            return replace(strict, problem=words)
        if self._allowed[0] >= self._spread and not self._is_label:
            words += "; that is as much as its elements vary, which proves little, so try real inputs"
        return replace(strict, problem="", rounding=words)
