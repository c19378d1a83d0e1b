"""Every case of the shared suite is right in the real ncnn, or refused, or outside what the file says that it takes."""

import re

import numpy as np
import pytest

import netfold as nf
from netfold.errors import CompileError, InputError
from netfold.exporters.ncnn.model import lower
from netfold.ir import dims
from tests.cases import CASES
from tests.cases.building import assert_same
from tests.export.running import on_ref
from tests.ncnn.running import exported

pytest.importorskip("ncnn")
pytestmark = pytest.mark.full

# How many cases of each family are right, with fixed and with symbolic sizes. Coverage may only grow.
RIGHT = {
    "control": (11, 7),
    "late": (1, 0),
    "elementwise": (114, 112),
    "layers": (113, 113),
    "lookups": (10, 6),
    "searches": (8, 7),
    "quantized": (33, 33),
    "movement": (99, 92),
    "recurrent": (23, 8),
    "draws": (0, 0),
    "microsoft": (28, 27),
    "attention": (31, 28),
    "sampling": (23, 23),
    "signals": (3, 3),
    "resize": (105, 26),
    "siblings": (44, 44),
    "traps": (42, 40),
    "windows": (70, 68),
}
# No refusal is for another reason.
REASONS = (
    r"^  (if|loop|onnx_remainder|read_sizes|sizes|iota|random_\w+|top_k|non_zero|unique|non_max_suppression) ",
    r"^  (fft|determinant|cumulative_prod|scatter_\w+|gather|bit_cast|cast|grid_sample|resize) ",
    r"^  (equal|less|less_equal|select|and|or|xor|not|mod|rem|shift_\w+|pow) ",
    r"not in (u?int\d+|bool|b?float16|float64)|no float64|no empty blobs|does not fit in int32|cannot hold|--shape",
    r"division is approximate",
    r"^  (de)?quantize .*: ncnn (needs a constant scale|needs one positive|cannot compute the integers)",
)
# ncnn's arithmetic does not keep NaN and infinity, so these are compared only where the source's result is finite.
NOT_FINITE = (
    "elementwise/Tanh-edges",
    "layers/ReduceLogSumExp-extremes",
    "siblings/add_zero_clears_the_sign",
    "siblings/cse_zeros_differ_in_sign",
)
# ncnn gives another answer for a NaN or an infinity in the feeds, or the note on 16-bit floats applies.
DIFFERENT = ("sampling/GridSample-far", "siblings/cast_through_bool", "elementwise/Cast-through-bfloat16")


def is_outside_the_notes(graph, feeds, notes):
    """Whether the feeds break a condition on sizes or on integers that the exporter has stated."""
    sizes = {
        symbol.name: size
        for value in graph.inputs
        for dim, size in zip(value.shape, feeds[value.name].shape)
        if (symbol := dims.as_symbol(dim))
    }
    limits = (found.groups() for note in notes if (found := re.match(r"'(.*)' may hold 0 to (\d+)", note)))
    if any(((feeds[name] < 0) | (feeds[name] > int(most))).any() for name, most in limits):
        return True
    return not all(guard.holds(sizes) for guard in lower(graph).guards)


def where_recalibration_explains(found, wanted):
    """`wanted`, where a layer whose input has other steps is within one step of it, or a float within a 64th."""
    allowed = np.abs(wanted).max() / 64 if wanted.dtype.kind == "f" else 1
    return np.where(np.abs(found.astype(float) - wanted) <= allowed, wanted, found)


def is_right(name, case, folder, all_feeds=None):
    """False if it is refused or excused. A wrong answer fails."""
    graph = nf.load(case.model)
    try:
        written, run = exported(graph, folder)
    except nf.UnsupportedError as error:
        assert [line for line in str(error).splitlines()[1:] if not re.search("|".join(REASONS), line)] == [], name
        return False
    for feeds in all_feeds or [case.feeds]:
        expected = (feeds is case.feeds and case.expected) or on_ref(case.model, feeds)
        is_empty = not all(array.size for array in (*feeds.values(), *expected))
        if is_empty or len(feeds) > len(graph.inputs):
            with pytest.raises((InputError, CompileError)):
                run(feeds)
            return False
        if name in DIFFERENT or is_outside_the_notes(graph, feeds, written.notes):
            return False
        found = list(run(feeds).values())
        if name in NOT_FINITE:
            found = [np.where(np.isfinite(wanted), array, wanted) for array, wanted in zip(found, expected)]
        if any("--symmetric" in note for note in written.notes):
            found = [where_recalibration_explains(array, wanted) for array, wanted in zip(found, expected)]
        try:
            assert_same(found, expected)
        except AssertionError as error:
            raise AssertionError(name) from error
    return True


def cases_of(family):
    return {name: case for name, case in CASES.items() if name.startswith(f"{family}/")}


def test_every_family_is_counted():
    assert set(RIGHT) == {name.partition("/")[0] for name in CASES}


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize("family", RIGHT)
def test_a_family(family, symbolic, tmp_path):
    cases = {name: case.symbolic() if symbolic else case for name, case in cases_of(family).items()}
    others = [name for name, case in cases.items() if not is_right(name, case, tmp_path)]
    assert len(cases) - len(others) >= RIGHT[family][symbolic], others


def test_one_file_follows_other_sizes(tmp_path):
    right = sum(
        is_right(name, case.stretchable(), tmp_path, [case.stretched_feeds(growth) for growth in (0, 1, 2, 5)])
        for name, case in CASES.items()
        if case.stretch
    )
    assert right >= 158
