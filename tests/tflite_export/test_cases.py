"""Every case of the shared suite is right in the real LiteRT and onert, or is in a list beside this file."""

import re
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import netfold as nf
from netfold.exporters import ExportOptions
from netfold.exporters.tflite import write
from netfold.exporters.tflite.kernels import LITERT
from netfold.exporters.tflite.model import lower
from netfold.verification.rounding import quantizes_activations
from tests.cases.building import assert_same
from tests.cases.refusals import WAYS, read_list, reason_of, sized, write_list
from tests.export.running import on_ref
from tests.tflite_export.running import SUFFIXES, RuntimeFailure, run_file

pytest.importorskip("ai_edge_litert")
pytest.importorskip("onert")
pytestmark = pytest.mark.full

REFUSED = {suffix: Path(__file__).with_name(f"refused_{suffix[1:]}.txt") for suffix in SUFFIXES}
# onert's arithmetic gives the largest finite number for infinity, so these are compared where the source is finite.
NOT_FINITE = ("siblings/add_zero_clears_the_sign", "siblings/cse_zeros_differ_in_sign")
# The kernels put NaN elsewhere in the order, or the note on 16-bit floats applies.
DIFFERENT = ("searches/ArgMax_nan", "searches/ArgMin_nan", "searches/top_k_nan", "elementwise/Cast-through-bfloat16")
EMPTY_IN_XNNPACK = "the empty input makes XNNPACK fail, or give an empty result of another shape"


def less_one_step(output, found, wanted):
    """The int8 kernels multiply in fixed point, so what they give may be the neighbour of the exact result."""
    if not any(output.value.op.quantization[-1:]) or (found.shape, found.dtype) != (wanted.shape, wanted.dtype):
        return found
    return np.where(np.abs(found.astype(int) - wanted) <= 1, wanted, found)


def outcome(name, sizing, path):
    """None, or why the file gives no answer. A wrong answer fails."""
    case, all_feeds = sized(name, sizing)
    graph = nf.load(case.model)
    try:
        written = write(graph, path, ExportOptions())
    except nf.UnsupportedError as error:
        return reason_of(error)
    if len(case.feeds) > len(graph.inputs):
        assert any("fixed at their defaults" in note for note in written.notes)
        return "an input with a default cannot be fed"
    if name in DIFFERENT:
        return "the answer differs for NaN or a cast through 16 bits"
    is_empty = not all(array.size for feeds in all_feeds for array in feeds.values())
    if is_empty and path.suffix == ".circle":
        return "the runner refuses an empty input"
    if written.stand_in:
        written.stand_in(path := path.with_suffix(".tflite"))
    try:
        all_outputs = run_file(path, written.ports, all_feeds)
    except RuntimeFailure as error:
        if is_empty and "XNNPack" in str(error):
            return EMPTY_IN_XNNPACK
        assert written.guards and re.search("Division by 0|(?i:reshape|nnfw)", str(error)), error
        return "the run fails, since the sizes break an assumption"
    for feeds, outputs in zip(all_feeds, all_outputs):
        found, expected = list(outputs.values()), (feeds is case.feeds and case.expected) or on_ref(case.model, feeds)
        if is_empty and any(y.size == z.size == 0 and y.shape != z.shape for y, z in zip(found, expected)):
            return EMPTY_IN_XNNPACK
        if name in NOT_FINITE and path.suffix == ".circle":
            found = [np.where(np.isfinite(wanted), array, wanted) for array, wanted in zip(found, expected)]
        if quantizes_activations(graph):
            found = list(map(less_one_step, lower(graph, LITERT, ExportOptions())[0].outputs, found, expected))
        assert_same(found, expected)
    return None


@pytest.fixture(scope="module")
def refused():
    return {suffix: read_list(path) for suffix, path in REFUSED.items()}


@pytest.mark.rotates
@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize(("name", "sizing"), WAYS)
def test_case(name, sizing, suffix, refused, tmp_path):
    assert outcome(name, sizing, tmp_path / f"m{suffix}") == refused[suffix].get((name, sizing))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for suffix, listing in REFUSED.items():
            write_list(listing, partial(outcome, path=Path(scratch, f"m{suffix}")))
