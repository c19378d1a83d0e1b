import dataclasses
from pathlib import Path
from random import Random

import ml_dtypes
import numpy as np
import pytest

from netfold import ops
from netfold.errors import ModelError
from netfold.ir import Graph, Guard, symbol
from netfold.ir import text as text_form
from netfold.ir.interpreter import interpret
from netfold.ir.text import format_graph, parse_graph
from tests.ir.expressions import SYMBOLS, draw_expression
from tests.ir.sample_ops import Region, Tile

GOLDEN = Path(__file__).with_name("classifier.txt")


def classifier():
    b = ops.GraphBuilder()
    x = b.input("image", np.float32, (symbol("batch", 1, 64), 3, symbol("image height"), 8))
    gain = b.optional_input("gain", np.array([0.1, -0.0], np.float32))
    b.origin = "stem"
    weights = b.constant(np.linspace(-1, 1, 54, dtype=np.float32).reshape(2, 3, 3, 3))
    y = b.emit(ops.Activation("clip", (0.0, 6.0)), b.emit(ops.Conv((2, 2), (1, 1), ((1, 0), (0, 0))), x, weights))
    b.origin = "head"
    y = b.reduce("max", b.pad(y, [(0, 0), (0, 0), (1, 0), (0, -1)], value=-np.inf), [2, 3], keep_axes=False)
    scores = b.emit(ops.Softmax((1,)), b.mul(y, gain))
    return b.finish({"scores": scores, "half": b.cast(scores, np.float16)}, {"labels": "cat\ndog"})


def round_trip(graph):
    text = format_graph(graph, inline_weights=True)
    parsed = parse_graph(text)
    assert format_graph(parsed, inline_weights=True) == text
    return parsed


def test_golden_file():
    assert format_graph(classifier()) == GOLDEN.read_text(encoding="utf-8")


def test_the_documented_example_parses():
    example = text_form.__doc__.split("\n\n")[1]
    assert format_graph(parse_graph(example)).split() == example.split()


def test_a_round_trip_keeps_everything():
    graph = classifier()
    parsed = round_trip(graph)
    assert [(node.op.key, node.origin) for node in parsed.nodes] == [(node.op.key, node.origin) for node in graph.nodes]
    assert list(map(dataclasses.astuple, parsed.guards)) == list(map(dataclasses.astuple, graph.guards))
    assert parsed.metadata == graph.metadata
    x, sizes = np.random.default_rng(0).standard_normal((2, 3, 7, 8), np.float32), {"batch": 2, "image height": 7}
    np.testing.assert_equal(interpret(parsed, [x], sizes), interpret(graph, [x], sizes))


def test_weights_go_through_the_side_table_without_a_copy():
    weights = []
    text = format_graph(classifier(), weights=weights)
    assert len(weights) == 1
    assert np.shares_memory(parse_graph(text, weights=weights).nodes[0].op.tensor.array, weights[0])
    with pytest.raises(ModelError, match=r"line \d+: the weight @0 is not in the text"):
        parse_graph(text)
    with pytest.raises(ModelError, match=r"should be float32\[2, 3, 3, 3\], but is float64\[3\]"):
        parse_graph(text, weights=[np.ones(3)])


@pytest.mark.parametrize("dtype", ["i1", "u2", "i4", "i8", "u8", "f2", "f4", "f8", ml_dtypes.bfloat16])
@pytest.mark.parametrize("shape", [(), (0, 2), (2, 3), (5, 7)])
def test_constants_keep_every_bit(dtype, shape):
    random = np.random.default_rng(0)
    length = np.empty(shape, dtype).nbytes
    for data in [b"\xff" * length, *(random.bytes(length) for _ in range(10))]:
        b, array = ops.GraphBuilder(), np.frombuffer(data, dtype).reshape(shape).T
        parsed = round_trip(b.finish({"y": b.constant(array)})).nodes[0].op.tensor.array
        assert (parsed.dtype, parsed.shape, parsed.tobytes()) == (array.dtype, array.shape, array.tobytes())


@pytest.mark.parametrize("value", [0, 0.0, -0.0, 1e-30, 1e30, np.inf, -np.inf, np.nan, True, -(2**63)])
def test_numbers_keep_their_kind_and_sign(value):
    b = ops.GraphBuilder()
    graph = b.finish({"y": b.emit(ops.Pad(((1, 1),), value=value), b.input("x", np.float32, (2,)))})
    assert repr(round_trip(graph).nodes[0].op.value) == repr(value)


@pytest.mark.parametrize("name", ['a"b', "two\nlines", "} # \\", "inf", "min", "größe", "a·b", "\x1b[2J", "%0", ""])
def test_names_from_a_model_stay_text(name):
    b = ops.GraphBuilder()
    b.origin = name
    text = format_graph(b.finish({name: b.pointwise("neg", b.input(name, np.float32, (symbol(name),)))}, {name: name}))
    assert "\x1b" not in text
    graph = parse_graph(text)
    assert (graph.inputs[0].name, graph.outputs[0].name, graph.nodes[0].origin) == (name,) * 3
    assert (graph.inputs[0].shape, graph.metadata) == ((symbol(name),), {name: name})


@pytest.mark.parametrize("seed", range(3))
def test_random_sizes_keep_their_normal_form(seed):
    random, b = Random(seed), ops.GraphBuilder()
    x = b.input("x", np.float32, SYMBOLS.values())
    guards = tuple(Guard(draw_expression(random, 4)[0], "<=", draw_expression(random)[0], "") for _ in range(100))
    assert round_trip(Graph((x,), (), (), guards)).guards == guards


def test_nested_graphs_records_and_ops():
    n, graph = symbol("n", 1, 9), None
    for _ in range(3):
        b = ops.GraphBuilder()
        x = b.input("x", np.float32, (n,))
        region = Region(graph, (Tile(4, n + 1), Tile(2)), ops.Activation("relu"), packed=True)
        first, second = b.emit_all(region, x) if graph else (x, b.pointwise("exp", x))
        graph = b.finish({"first": b.add(first, x), "second": second})
    parsed = round_trip(graph).nodes[0].op
    assert (parsed.tiles, parsed.tail, parsed.packed) == (region.tiles, region.tail, True)
    assert parsed.body.nodes[0].op.body.nodes[0].op == ops.Pointwise("exp")


def test_a_malformed_graph_still_prints():
    graph = classifier()
    assert format_graph(dataclasses.replace(graph, nodes=graph.nodes[::-1])).count("\n") == len(
        GOLDEN.read_text(encoding="utf-8").splitlines()
    )


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("%1: float32[2] = frobnicate(%0)", "there is no op 'frobnicate'"),
        ('%1: float32[2] = pointwise(%7) {function="exp"}', "%7 is not defined"),
        ('%0: float32[2] = pointwise(%0) {function="exp"}', "%0 is defined twice"),
        ('%1: float32[3] = pointwise(%0) {function="exp"}', r"its operands give float32\[2\]"),
        ('%1: float32[2] = pointwise(%0) {colour="red"}', "the attributes do not fit pointwise"),
        ("%1: float32[2] = transpose(%0) {order=5}", "malformed"),
        ("%1: float32[2] = reshape(%0) {shape=Popen{}}", "'Popen' is neither an op nor"),
        ("%1: float32[$n] = reshape(%0) {shape=($n)}", "the symbol 'n' is not declared"),
        ("%1: object[2] = cast(%0) {dtype=object}", "'object' is not an element type"),
        ("%1: int8[2] = constant() {tensor=int8[2] [1, 2, 3]}", r"do not make a int8\[2\]"),
        ("%1: int8[1] = constant() {tensor=int8[1] [300]}", r"do not make a int8\[1\]"),
        ('input %1 "x": float32[2]', "two inputs are named 'x'"),
        ('input %1 "z": float32[2 3]', "expected ',' or ']', but found '3'"),
        ('metadata "a" = "\\q"', "not a valid string"),
        ('guard 1 < 2 because ""', "expected '==' or '<='"),
        ("%1: float32[2] = reshape(%0) {shape=" + "(" * 5000, "nested too deeply"),
        ("?", "expected a node"),
    ],
    ids=lambda text: text[:50],
)
def test_errors_name_the_line(statement, message):
    with pytest.raises(ModelError, match=f"^line 4: .*{message}"):
        parse_graph(f'graph {{\n  # a comment\n  input %0 "x": float32[2]\n  {statement}\n  output "y" = %0\n}}\n')


def test_every_cut_of_a_text_is_refused():
    text = format_graph(classifier(), inline_weights=True).strip()
    for length in range(0, len(text), 11):
        with pytest.raises(ModelError, match=r"^line \d+: "):
            parse_graph(text[:length])
