"""Every case of the suite is still right after it has left as ONNX or as .nf."""

from dataclasses import replace

import onnx
import pytest

import netfold as nf
from netfold.errors import GuardError
from netfold.exporters.assumptions import CHECK_LAYER
from netfold.exporters.onnx.table import rules_for
from netfold.ir.op import OPS
from netfold.ops import Composite, Deferred
from tests.cases import CASES
from tests.cases.building import assert_same
from tests.export.running import in_onnx_runtime, on_ref

STRETCHABLE = [name for name, case in CASES.items() if case.stretch]
GROWTHS = (0, 1, 2, 5)
# The file keeps ONNX's own op, which ONNX Runtime gets wrong in the source too. There it must do as the source does.
RUNTIME_FAULTS = {
    "searches/ArgMax_nan": "it passes over NaN",
    "searches/ArgMin_nan": "it passes over NaN",
    "sampling/GridSample-far": "it reads the image for a coordinate that is beyond every integer",
    "movement/Pad-reflect-wide": "it refuses to reflect twice",
}
both_sizings = pytest.mark.parametrize("sizing", ["fixed", "symbolic"])


def sized(name, sizing):
    return CASES[name].symbolic() if sizing == "symbolic" else CASES[name]


def exported(model, path, opset):
    """At `opset`, or at the oldest one that has the model's ops."""
    try:
        nf.export(model, path, opset=opset, check=False)
    except nf.UnsupportedError as error:
        needed = int(str(error).split("needs opset ")[1].split()[0])
        assert needed > opset
        return exported(model, path, needed)
    return path


def breaks_an_assumption(case):
    """Whether the graph can take the case's feeds only by going back to its source, which a file cannot."""
    try:
        on_ref(replace(nf.load(case.model), source=None), case.feeds)
    except GuardError:
        return True
    return False


@pytest.mark.rotates
@pytest.mark.parametrize(
    "opset", [pytest.param(13, marks=pytest.mark.full), None, pytest.param(23, marks=pytest.mark.full)]
)
@both_sizings
@pytest.mark.parametrize("name", CASES)
def test_onnx_gives_the_same_results(name, sizing, opset, tmp_path):
    if name.startswith("draws/") and opset:
        opset = min(opset, 21)  # after which ONNX Runtime has no random ops
    check_onnx(name, sized(name, sizing), opset, tmp_path / "case.onnx")


@pytest.mark.parametrize("name", [name for name in CASES if name.startswith("traps/")])
def test_traps_hold_in_the_oldest_opset(name, tmp_path):
    check_onnx(name, CASES[name].symbolic(), 13, tmp_path / "case.onnx")


def check_onnx(name, case, opset, path):
    exported(case.model, path, opset)
    if breaks_an_assumption(case):
        with pytest.raises(nf.UnsupportedError, match=CHECK_LAYER):
            in_onnx_runtime(path, case.feeds)
        return
    expected = case.expected or on_ref(case.model, case.feeds)
    assert_same(on_ref(path, case.feeds), expected)
    if name in RUNTIME_FAULTS:
        assert outcome(path, case.feeds) in (outcome(case.model, case.feeds), [y.tolist() for y in expected])
    elif (results := in_onnx_runtime(path, case.feeds, source=case.model)) is not None:
        assert_same(results, expected)
    written = onnx.load(path).graph
    assert [info.name for info in written.output] == [info.name for info in case.model.graph.output]
    if all(info.type.tensor_type.HasField("shape") for info in (*written.input, *written.output)):
        onnx.checker.check_model(path, full_check=True)


def outcome(model, feeds):
    try:
        return [y.tolist() for y in in_onnx_runtime(model, feeds)]
    except nf.UnsupportedError:
        return "refused"


@pytest.mark.rotates
@pytest.mark.parametrize("opset", [13, 21])
@pytest.mark.parametrize("name", STRETCHABLE)
def test_onnx_follows_other_sizes(name, opset, tmp_path):
    case = CASES[name].stretchable()
    path = exported(case.model, tmp_path / "case.onnx", opset)
    for feeds in map(case.stretched_feeds, GROWTHS):
        assert_same(in_onnx_runtime(path, feeds), on_ref(case.model, feeds))


@pytest.mark.rotates
@both_sizings
@pytest.mark.parametrize("name", CASES)
def test_nf_gives_the_same_results(name, sizing, tmp_path):
    case = sized(name, sizing)
    nf.export(case.model, tmp_path / "case.nf", check=False)
    if breaks_an_assumption(case):
        with pytest.raises(GuardError):
            on_ref(tmp_path / "case.nf", case.feeds)
    else:
        assert_same(on_ref(tmp_path / "case.nf", case.feeds), case.expected or on_ref(case.model, case.feeds))


def test_every_canonical_op_has_a_rule_or_a_decomposition():
    canonical = [op for op in OPS.values() if op.__module__.startswith("netfold.ops") or issubclass(op, Deferred)]
    assert canonical
    assert [op.name for op in canonical if not (rules_for(op) or issubclass(op, Composite))] == []
