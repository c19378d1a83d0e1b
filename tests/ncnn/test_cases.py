"""Every case of the shared suite is right in the real ncnn, or is in `refused.txt` with the reason."""

import tempfile
from pathlib import Path

import numpy as np
import pytest

import netfold as nf
from netfold.errors import CompileError, InputError
from netfold.exporters.ncnn.rules.lookups import table_lengths
from netfold.runtime.feeds import bind_sizes
from tests.cases.building import assert_same
from tests.cases.refusals import WAYS, read_list, reason_of, sized, write_list
from tests.export.running import on_ref
from tests.ncnn.running import exported

pytest.importorskip("ncnn")
pytestmark = pytest.mark.full

REFUSED = Path(__file__).with_name("refused.txt")
# ncnn's arithmetic does not keep NaN and infinity, so these are compared only where the source's result is finite.
NOT_FINITE = (
    "elementwise/Tanh-edges",
    "layers/ReduceLogSumExp-extremes",
    "siblings/add_zero_clears_the_sign",
    "siblings/cse_zeros_differ_in_sign",
)
# ncnn gives another answer for a NaN or an infinity in the feeds, or the note on 16-bit floats applies.
DIFFERENT = ("sampling/GridSample-far", "siblings/cast_through_bool", "elementwise/Cast-through-bfloat16")


def where_recalibration_explains(found, wanted):
    """`wanted`, where a layer whose input has other steps is within one step of it, or a float within a 64th."""
    allowed = np.abs(wanted).max() / 64 if wanted.dtype.kind == "f" else 1
    return np.where(np.abs(found.astype(float) - wanted) <= allowed, wanted, found)


def outcome(name, sizing, folder):
    """None, or why the file gives no answer. A wrong answer fails."""
    case, all_feeds = sized(name, sizing)
    graph = nf.load(case.model)
    try:
        written, run = exported(graph, folder)
    except nf.UnsupportedError as error:
        return reason_of(error)
    for feeds in all_feeds:
        expected = (feeds is case.feeds and case.expected) or on_ref(case.model, feeds)
        sizes = bind_sizes(graph.inputs, [feeds[value.name].shape for value in graph.inputs])
        failures = {
            "the run fails, since a tensor is empty": not all(array.size for array in (*feeds.values(), *expected)),
            "the run fails, since an input with a default is fed": len(feeds) > len(graph.inputs),
            "the run fails, since the sizes break an assumption": not all(each.holds(sizes) for each in written.guards),
        }
        for reason in filter(failures.get, failures):
            with pytest.raises((InputError, CompileError)):
                run(feeds)
            return reason
        if name in DIFFERENT:
            return "the answer differs for NaN, infinity or a cast through 16 bits"
        if any((feeds[ids] < 0).any() for ids in table_lengths(graph)):
            return "the answer differs for a negative id, which the printed lines refuse"
        found = list(run(feeds).values())
        if name in NOT_FINITE:
            found = [np.where(np.isfinite(wanted), array, wanted) for array, wanted in zip(found, expected)]
        if any("--symmetric" in note for note in written.notes):
            found = [where_recalibration_explains(array, wanted) for array, wanted in zip(found, expected)]
        assert_same(found, expected)
    return None


@pytest.fixture(scope="module")
def refused():
    return read_list(REFUSED)


@pytest.mark.rotates
@pytest.mark.parametrize(("name", "sizing"), WAYS)
def test_case(name, sizing, refused, tmp_path):
    assert outcome(name, sizing, tmp_path) == refused.get((name, sizing))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        write_list(REFUSED, lambda name, sizing: outcome(name, sizing, Path(scratch)))
