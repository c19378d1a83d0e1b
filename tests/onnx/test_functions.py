"""Ops that are defined by a body, and ops that a user adds."""

import numpy as np
import pytest
from onnx import AttributeProto, helper

import netfold as nf
from netfold.importers.onnx import DeclinedError, converts
from netfold.importers.onnx.table import CONVERTERS
from tests.cases.building import Stored, assert_same, build, f32, i64, op, rand, single
from tests.cases.control import TRUE, branching
from tests.onnx.test_errors import fails

X = rand(1, 2, 3)


def call(name, inputs, outputs, **attributes):
    return op(name, inputs, outputs, domain="local", **attributes)


def referring(node, name, reference, kind=AttributeProto.FLOAT):
    node.attribute.append(AttributeProto(name=name, ref_attr_name=reference, type=kind))
    return node


def function(name, inputs, outputs, nodes, opset=18, **defaults):
    imports = [helper.make_opsetid("", opset), helper.make_opsetid("local", 1)]
    attributes = [helper.make_attribute(*entry) for entry in defaults.items()]
    return helper.make_function("local", name, inputs.split(), outputs.split(), nodes, imports, [], attributes)


def model_with(functions, nodes, feeds, outputs="y"):
    model = build(nodes, feeds, {}, outputs).model
    model.functions.extend(functions)
    model.opset_import.append(helper.make_opsetid("local", 1))
    return model


def run(model, *feeds):
    return nf.compile(model, "ref")(*feeds)


@pytest.fixture
def own_table():
    before = dict(CONVERTERS)
    yield
    CONVERTERS.clear()
    CONVERTERS.update(before)


def test_attributes_pass_through_nested_functions_with_their_defaults():
    leaky = function("Leaky", "x", "y", [referring(op("LeakyRelu", "x", "y"), "alpha", "slope")], slope=0.5)
    twice = function("Twice", "y", "x", [referring(call("Leaky", "y", "t"), "slope", "first"), call("Leaky", "t", "x")])
    nodes = [call("Twice", "x", "t", first=0.2), call("Twice", "x", "y")]
    results = run(model_with([leaky, twice], nodes, {"x": X}, "t y"), X)
    assert_same(results, [np.where(X < 0, X * f32(slope), X) for slope in (0.1, 0.25)])


def test_a_function_may_lack_an_input_return_one_and_hold_a_branch():
    nodes = [op("Clip", "x low high", "c"), branching("flag", [op("Neg", "c", "t")], [op("Abs", "c", "u")], "n")]
    both = function("Both", "flag x low high", "n x", nodes)
    feeds = {"t": TRUE, "c": X, "top": f32(0.1)}
    model = model_with([both], [call("Both", "t c _ top", "y same")], feeds, "y same")
    assert_same(run(model, *feeds.values()), [-np.minimum(X, f32(0.1)), X])


def test_a_function_keeps_its_own_opset_even_when_it_waits_for_the_run():
    old = function("Old", "x shape", "y", [op("Reshape", "x shape", "r"), op("Softmax", "r", "y", axis=0)], opset=11)
    model = model_with([old], [call("Old", "x shape", "y")], {"x": X, "shape": i64(3, 2)})
    model.graph.output[0].type.tensor_type.elem_type = 1
    assert_same([run(model, X, i64(3, 2))], [(np.exp(X) / np.exp(X).sum()).reshape(3, 2)])


def test_recursion_is_refused():
    pair = [function(name, "x", "y", [call(other, "x", "y")]) for name, other in (("A", "B"), ("B", "A"))]
    with fails(nf.ModelError, "its function local.A calls itself"):
        nf.load(model_with(pair, [call("A", "x", "y")], {"x": X}))


def test_what_functions_lack_is_counted_for_each_call():
    body = function("F", "x", "y", [op("Mystery", "x", "t"), op("StringConcat", "t t", "y")])
    nodes = [call("F", "x", "a"), call("F", "a", "b"), op("Adam", "b", "y", domain="ai.onnx.preview.training")]
    counts = "Mystery (2), StringConcat (2, works on strings), ai.onnx.preview.training.Adam (1, is for training)"
    with fails(nf.UnsupportedError, counts):
        nf.load(model_with([body], nodes, {"x": X}))


@pytest.mark.parametrize(
    "case",
    [
        single("Selu", X, gamma=2.0),
        single("Gelu", X, approximate="tanh"),
        single("LayerNormalization", X, Stored(X[0])),
    ],
    ids=["plain", "by attribute", "by type"],
)
def test_the_schemas_body_serves_where_a_converter_is_missing_or_declines(own_table, case):
    expected, kind = run(case.model, X), case.model.graph.node[0].op_type
    del CONVERTERS[kind]
    assert_same([run(case.model, X)], [expected])

    @converts(kind)
    def declining(b, layer, *operands):
        raise DeclinedError("not today")

    assert_same([run(case.model, X)], [expected])


def test_declining_without_a_body_is_an_error(own_table):
    @converts("Neg")
    def declining(b, layer, x):
        raise DeclinedError("it is too negative")

    with fails(nf.UnsupportedError, "layer 'Neg y0' (Neg, opset 21): it is too negative"):
        nf.load(single("Neg", X).model)


def test_a_user_imports_an_op_of_their_own(own_table):
    @converts("local.Head", inputs=["x", "count"], measured=["count"])
    def head(b, layer, x, shift=None, scale=None):
        (count,) = layer.measured("count")
        assert shift is None
        return b.mul(b.slice_axis(x, layer.attribute("axis", 0), 0, count), scale)

    feeds = {"x": X, "count": i64(2), "scale": f32(3)}
    program = nf.compile(model_with([], [call("Head", "x count _ scale", "y", axis=1)], feeds), threads=1)
    for count in (1, 2):
        assert_same([program(X, [count], 3)], [X[:, :count] * 3])
    with fails(nf.ModelError, "does not fit the op"):
        nf.load(model_with([], [call("Head", "x count x x x", "y")], feeds))
    with fails(nf.UnsupportedError, "cannot compute its output 'y'"):
        nf.load(model_with([], [call("Head", "x count _ scale", "first y")], feeds))
