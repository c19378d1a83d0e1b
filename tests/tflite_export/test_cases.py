"""Every case of the shared suite is right in the real LiteRT and onert, or refused, or outside what the file takes."""

import re
import zlib

import numpy as np
import pytest

import netfold as nf
from netfold.exporters import ExportOptions
from netfold.exporters.tflite import write
from netfold.exporters.tflite.kernels import LITERT
from netfold.exporters.tflite.model import lower
from netfold.ir import dims
from netfold.verification.rounding import quantises_activations
from tests.cases import CASES
from tests.cases.building import assert_same
from tests.export.running import on_ref
from tests.tflite_export.running import SUFFIXES, RuntimeFailure, run_file

pytest.importorskip("ai_edge_litert")
pytest.importorskip("onert")
pytestmark = pytest.mark.full

# How many cases are right: in LiteRT with fixed and with symbolic sizes, then in onert. Coverage may only grow.
RIGHT = {
    "control": (26, 7, 15, 2),
    "late": (18, 2, 1, 0),
    "elementwise": (218, 79, 183, 67),
    "layers": (140, 56, 121, 48),
    "lookups": (61, 24, 26, 9),
    "searches": (37, 14, 10, 3),
    "quantized": (88, 23, 47, 10),
    "movement": (116, 43, 103, 37),
    "recurrent": (29, 8, 12, 0),
    "draws": (0, 0, 0, 0),
    "microsoft": (29, 13, 29, 13),
    "attention": (33, 9, 31, 9),
    "sampling": (44, 25, 26, 12),
    "signals": (3, 1, 3, 1),
    "resize": (106, 32, 104, 11),
    "siblings": (49, 20, 47, 17),
    "traps": (52, 51, 43, 41),
    "windows": (72, 23, 70, 22),
}
RIGHT_AT_OTHER_SIZES = {".tflite": 208, ".circle": 154}
# No refusal is for another reason.
REASONS = (
    r"(LiteRT|onert) (has no|takes no|cannot be fed) |--shape|WHERE takes no scalar|only the run can tell|takes at most"
)
# onert's arithmetic gives the largest finite number for infinity, so these are compared where the source is finite.
NOT_FINITE = ("siblings/add_zero_clears_the_sign", "siblings/cse_zeros_differ_in_sign")
# The kernels put NaN elsewhere in the order, or the note on 16-bit floats applies.
DIFFERENT = ("searches/ArgMax_nan", "searches/ArgMin_nan", "searches/top_k_nan", "elementwise/Cast-through-bfloat16")


def breaks_a_guard(graph, feeds):
    sizes = {
        symbol.name: size
        for value in graph.inputs
        for dim, size in zip(value.shape, feeds[value.name].shape)
        if (symbol := dims.as_symbol(dim))
    }
    guards = lower(graph, LITERT, ExportOptions())[0].guards
    return not all(guard.holds(sizes) for guard in guards if {symbol.name for symbol in guard.symbols} <= set(sizes))


def less_one_step(output, found, wanted):
    """The int8 kernels multiply in fixed point, so what they give may be the neighbour of the exact result."""
    if not any(output.value.op.quantization[-1:]) or (found.shape, found.dtype) != (wanted.shape, wanted.dtype):
        return found
    return np.where(np.abs(found.astype(int) - wanted) <= 1, wanted, found)


def is_right(name, case, path, all_feeds=None):
    """False if it is refused or excused. A wrong answer fails."""
    graph, all_feeds = nf.load(case.model), all_feeds or [case.feeds]
    try:
        written = write(graph, path, ExportOptions())
    except nf.UnsupportedError as error:
        assert [line for line in str(error).splitlines()[1:] if not re.search(REASONS, line)] == [], name
        return False
    if len(case.feeds) > len(graph.inputs):
        assert any("fixed at their defaults" in note for note in written.notes)
        return False
    is_noted = any("does not check" in note for note in written.notes)
    if name in DIFFERENT or (is_noted and any(breaks_a_guard(graph, feeds) for feeds in all_feeds)):
        return False
    all_expected = [(feeds is case.feeds and case.expected) or on_ref(case.model, feeds) for feeds in all_feeds]
    is_empty = not all(array.size for feeds in all_feeds for array in feeds.values())
    if is_empty and path.suffix == ".circle":
        return False  # the runner refuses such feeds
    if written.stand_in:
        written.stand_in(path := path.with_suffix(".tflite"))
    try:
        for outputs, expected in zip(run_file(path, written.ports, all_feeds), all_expected):
            found = list(outputs.values())
            if name in NOT_FINITE and path.suffix == ".circle":
                found = [np.where(np.isfinite(wanted), array, wanted) for array, wanted in zip(found, expected)]
            if quantises_activations(graph):
                found = list(map(less_one_step, lower(graph, LITERT, ExportOptions())[0].outputs, found, expected))
            assert_same(found, expected)
    except (AssertionError, RuntimeFailure) as error:
        if is_empty and "XNNPack" in str(error):
            return False
        raise AssertionError(name) from error
    return True


def cases_of(family, symbolic):
    """Symbolic sizes take twice as long, so they get the traps and a stable third of the rest."""
    cases = {name: case for name, case in CASES.items() if name.startswith(f"{family}/")}
    sample = (name for name in cases if family == "traps" or zlib.crc32(name.encode()) % 3 == 0)
    return {name: cases[name].symbolic() for name in sample} if symbolic else cases


def test_every_family_is_counted():
    assert set(RIGHT) == {name.partition("/")[0] for name in CASES}


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("family", RIGHT)
def test_a_family(family, suffix, symbolic, tmp_path):
    cases = cases_of(family, symbolic)
    others = [name for name, case in cases.items() if not is_right(name, case, tmp_path / f"m{suffix}")]
    assert len(cases) - len(others) >= RIGHT[family][2 * SUFFIXES.index(suffix) + symbolic], others


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_one_file_follows_other_sizes(suffix, tmp_path):
    right = sum(
        is_right(name, case.stretchable(), tmp_path / f"m{suffix}", [case.stretched_feeds(more) for more in (0, 1, 5)])
        for name, case in CASES.items()
        if case.stretch
    )
    assert right >= RIGHT_AT_OTHER_SIZES[suffix]
