"""GraphDefs as files: their edges, ends and tensors, and what is wrong with them. None of this needs TensorFlow."""

import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

import netfold
from netfold import extras
from netfold.errors import ModelError, NetfoldError, OptionError, UnsupportedError

pytest.importorskip("tensorboard")

from google.protobuf import text_format
from tensorboard.compat.proto.graph_pb2 import GraphDef

from netfold.importers.tensorflow import input_names

pytestmark = pytest.mark.full

X = np.array([[1, -2, 3], [4, 5, -6]], np.float32)


def node(name, op, *inputs, **attributes):
    edges = " ".join(f'input: "{edge}"' for edge in inputs)
    entries = " ".join(f'attr {{ key: "{key}" value {{ {value} }} }}' for key, value in attributes.items())
    return f'node {{ name: "{name}" op: "{op}" {edges} {entries} }}\n'


def dims(shape):
    return " ".join(f"dim {{ size: {size} }}" for size in shape)


def placeholder(name, shape=(2, 3), dtype="FLOAT"):
    sizes = "unknown_rank: true" if shape is None else dims(shape)
    return node(name, "Placeholder", dtype=f"type: DT_{dtype}", shape=f"shape {{ {sizes} }}")


def const(name, elements, shape=(), dtype="FLOAT", *inputs):
    tensor = f"tensor {{ dtype: DT_{dtype} tensor_shape {{ {dims(shape)} }} {elements} }}"
    return node(name, "Const", *inputs, dtype=f"type: DT_{dtype}", value=tensor)


def binary(*nodes, producer=1000):
    return text_format.Parse("".join(nodes) + f"versions {{ producer: {producer} }}", GraphDef()).SerializeToString()


def computed(source, feeds=None, **options):
    results = netfold.compile(source, "ref", **options).run({"x": X} if feeds is None else feeds)
    return {name: array.tolist() for name, array in results.items()}


DOUBLING = (placeholder("x"), node("y", "AddV2", "x", "x:0"))


def test_text_and_binary_files_are_read_without_tensorflow(tmp_path):
    (tmp_path / "text").write_text("# a comment\n" + "".join(DOUBLING))
    (tmp_path / "binary").write_bytes(binary(*DOUBLING))
    assert computed(tmp_path / "text") == computed(tmp_path / "binary") == {"y": (2 * X).tolist()}
    script = "import sys, netfold; [netfold.load(path) for path in sys.argv[1:]]; sys.exit('tensorflow' in sys.modules)"
    subprocess.run([sys.executable, "-c", script, tmp_path / "text", tmp_path / "binary"], check=True)


@pytest.mark.parametrize(
    ("dtype", "elements", "expected"),
    [
        ("FLOAT", "float_val: [1.5, 2]", np.array([1.5, 2, 2], np.float32)),
        ("FLOAT", "", np.zeros(3, np.float32)),
        ("DOUBLE", "double_val: 0.1", np.full(3, 0.1)),
        ("HALF", "half_val: [15360, 49152]", np.array([1, -2, -2], np.float16)),
        ("BFLOAT16", "half_val: [16256, 49152]", np.array([1, -2, -2], ml_dtypes.bfloat16)),
        ("INT8", "int_val: [-128, 0, 127]", np.array([-128, 0, 127], np.int8)),
        ("INT16", r'tensor_content: "\001\000\000\001\377\377"', np.array([1, 256, -1], np.int16)),
        ("INT64", f"int64_val: {2**62 + 1}", np.full(3, 2**62 + 1)),
        ("UINT64", f"uint64_val: [1, {2**64 - 1}]", np.array([1, 2**64 - 1, 2**64 - 1], np.uint64)),
        ("BOOL", "bool_val: [true, false]", np.array([True, False, False])),
        ("INT32", "", np.zeros(0, np.int32)),
    ],
)
def test_tensors(dtype, elements, expected):
    result = netfold.compile(binary(const("c", elements, expected.shape, dtype)), "ref").run({})["c"]
    assert (result.dtype, result.tolist()) == (expected.dtype, expected.tolist())


def test_unsorted_nodes_control_edges_and_checks():
    graph = binary(
        node("y", "AddV2", "both:1", "default", "^checked"),
        node("both", "IdentityN", "one", "x"),
        node("checked", "NoOp", "^assert"),
        node("assert", "Assert", "test", "message"),
        node("test", "NoSuchTest", "x"),
        const("message", 'string_val: "bad"', (), "STRING"),
        node("default", "PlaceholderWithDefault", "one", dtype="type: DT_FLOAT", shape="shape {}"),
        const("one", "float_val: 1"),
        placeholder("x"),
    )
    assert computed(graph) == {"y": (X + 1).tolist()}
    assert computed(graph, {"x": X, "default": np.float32(5)}, shapes={"default": []}) == {"y": (X + 5).tolist()}


def test_a_chain_longer_than_the_stack():
    chain = [node(f"n{place + 1}", "Identity", f"n{place}") for place in range(3000)]
    assert computed(binary(*reversed(chain), placeholder("n0")), {"n0": X}) == {"n3000": X.tolist()}


def test_savers_initialisers_and_leftovers_are_no_outputs():
    graph = binary(
        *DOUBLING,
        placeholder("unused"),
        const("leftover", "float_val: 1"),
        node("step", "VariableV2", dtype="type: DT_FLOAT"),
        node("step/Assign", "Assign", "step", "leftover"),
        node("step/read", "Identity", "step"),
        node("init", "NoOp", "^step/Assign", "^y"),
        placeholder("filename", (), "STRING"),
        node("save", "StatefulPartitionedCall", "filename", "step"),
        node("summary", "HistogramSummary", "leftover", "x"),
        node("pair", "IdentityN", "x", "leftover"),
    )
    assert computed(graph) == {"y": (2 * X).tolist(), "pair": X.tolist(), "pair:1": 1}
    assert input_names(graph) == ["x"]


def test_chosen_outputs():
    graph = binary(*DOUBLING, node("pair", "IdentityN", "x", "y"), node("end", "NoSuchOp", "pair"))
    assert computed(graph, outputs=["pair:1", "x:0"]) == {"pair:1": (2 * X).tolist(), "x": X.tolist()}
    with pytest.raises(OptionError, match="did you mean 'pair'"):
        netfold.load(graph, outputs=["pairs"])
    with pytest.raises(UnsupportedError, match="cannot compute 'pair:2'"):
        netfold.load(graph, outputs=["pair:2"])


def test_open_sizes_are_symbols():
    graph = binary(placeholder("x", (-1, 3)), DOUBLING[1])
    assert str(netfold.load(graph).inputs[0].type) == "float32[x_0, 3]"
    assert computed(graph, {"x": X[:1]}) == {"y": (2 * X[:1]).tolist()}


@pytest.mark.parametrize(("shape", "producer"), [(None, 1000), ((), 21)])
def test_a_placeholder_without_a_shape_asks_for_one(shape, producer):
    graph = binary(placeholder("x", shape), DOUBLING[1], producer=producer)
    with pytest.raises(OptionError, match="--shape x="):
        netfold.load(graph)
    assert input_names(graph) == ["x"]
    assert computed(graph, shapes={"x:0": [2, 3]}) == {"y": (2 * X).tolist()}


def test_an_inner_node_becomes_an_input():
    graph = binary(
        node("iterator", "IteratorV2"),
        node("next", "IteratorGetNext", "iterator", output_types="list { type: [DT_FLOAT, DT_INT32] }"),
        node("y", "AddV2", "next:1", "next:1"),
    )
    with pytest.raises(UnsupportedError, match="--shape next="):
        netfold.load(graph)
    with pytest.raises(UnsupportedError, match="give 'next:1' a shape too"):
        netfold.load(graph, shapes={"next": [2]})
    assert computed(graph, {"next:1": np.array([1, 2], np.int32)}, shapes={"next:1": [2]}) == {"y": [2, 4]}


@pytest.mark.parametrize("flag", [False, True])
def test_a_switch_on_a_constant_keeps_one_side(flag):
    taken, other = ("switch:1", "switch") if flag else ("switch", "switch:1")
    graph = binary(
        placeholder("x"),
        const("training", f"bool_val: {str(flag).lower()}", (), "BOOL"),
        node("switch", "Switch", "x", "training"),
        node("kept", "AddV2", taken, taken),
        node("dropped", "NoSuchOp", other),
        node("y", "Merge", "dropped", "kept"),
        node("pivots", "Switch", "training", "training"),
        node("if_false", "Identity", "pivots"),
        node("if_true", "Identity", "pivots:1"),
        const("three", "float_val: 3", (), "FLOAT", "^if_false"),
        const("four", "float_val: 4", (), "FLOAT", "^if_true"),
        node("number", "Merge", "three", "four"),
        node("z", "AddV2", "x", "number"),
    )
    assert computed(graph) == {"y": (2 * X).tolist(), "z": (X + 3 + flag).tolist()}


def function(name, body, result):
    ends = 'input_arg { name: "a" type: DT_FLOAT } output_arg { name: "r" type: DT_FLOAT }'
    nodes = body.replace("node {", "node_def {")
    fields = f'signature {{ name: "{name}" {ends} }} {nodes} ret {{ key: "r" value: "{result}" }}'
    return f"library {{ function {{ {fields} }} }}"


def test_a_function_is_called_as_an_op():
    twice = function("twice", node("sum", "AddV2", "a", "a"), "sum:z:0")
    graph = binary(placeholder("x"), node("y", "twice", "x"), node("z", "twice", "y"), twice)
    assert computed(graph) == {"z": (4 * X).tolist()}


CALLER = node("y", "PartitionedCall", "x", f='func { name: "f" }')


@pytest.mark.parametrize(
    ("nodes", "error", "message"),
    [
        ([node("a", "AddV2", "x", "b"), node("b", "Identity", "a")], ModelError, "cycle through"),
        ([node("y", "AddV2", "x", "lost")], ModelError, "'y' needs 'lost', which nothing defines"),
        ([node("x", "Identity", "x")], ModelError, "two nodes have the name 'x'"),
        ([node("y", "AddV2", "x")], ModelError, r"layer 'y' \(AddV2\): it has 1 input"),
        ([const("c", "float_val: [1, 2]", (1,))], ModelError, "cannot have 2 elements"),
        ([const("c", 'tensor_content: "abc"', (1,))], ModelError, "cannot have 3 bytes"),
        ([placeholder("s", (), "STRING"), node("y", "AddV2", "x", "s")], UnsupportedError, "input 's'.*type string"),
        ([node("w", "VariableV2"), node("y", "AddV2", "x", "w")], ModelError, "not frozen.*'w'.*convert_variables"),
        ([placeholder("w", (), "RESOURCE"), node("y", "ResourceGather", "w", "x")], ModelError, "not frozen.*'w'"),
        (
            [CALLER, node("a", "Odd", "y"), node("b", "Odd", "a"), function("f", node("c", "Rare", "a"), "c:y:0")],
            UnsupportedError,
            r"ops Odd \(in 'a', 'b'\), Rare \(in 'c'\)",
        ),
        ([CALLER], ModelError, "calls 'f', which the file does not define"),
        ([CALLER, function("f", node("again", "f", "a"), "again:r:0")], UnsupportedError, "'f' calls itself"),
        (
            [placeholder("p", (), "BOOL"), node("s", "Switch", "x", "p"), node("y", "Merge", "s", "s:1")],
            UnsupportedError,
            "predicate is known only at run time.*lower_control_flow=False",
        ),
        (
            [node("m", "Merge", "x", "next"), node("next", "NextIteration", "m"), node("y", "Exit", "m")],
            UnsupportedError,
            "loop of Switch and Merge",
        ),
    ],
)
def test_refusals(nodes, error, message):
    with pytest.raises(error, match=message):
        netfold.load(binary(placeholder("x"), *nodes))


@pytest.mark.parametrize("content", [binary(*DOUBLING)[:-9], "".join(DOUBLING).encode()[:-9]], ids=["binary", "text"])
def test_a_file_that_is_cut_short_is_named(tmp_path, content):
    (tmp_path / "short.pb").write_bytes(content)
    with pytest.raises(ModelError, match=r"short\.pb.*damaged or cut short"):
        netfold.load(tmp_path / "short.pb")


def test_damage_never_ends_in_a_traceback():
    twice = function("f", node("sum", "AddV2", "a", "a"), "sum:z:0")
    whole = binary(placeholder("x"), CALLER, const("c", "float_val: 1", (3,)), node("z", "AddV2", "y", "c"), twice)
    random, refused = np.random.default_rng(0), 0
    for place in range(len(whole)):
        for byte in (0, random.integers(128), random.integers(256)):
            try:
                netfold.load(whole[:place] + bytes([byte]) + whole[place + 1 :])
            except NetfoldError:
                refused += 1
    assert refused > len(whole)


def test_missing_extras_are_named(tmp_path, monkeypatch):
    monkeypatch.setattr(extras, "is_installed", lambda module: False)
    (tmp_path / "saved_model.pb").write_bytes(b"\x08\x01\x12")
    for source, extra in ((binary(*DOUBLING), "graphdef"), (tmp_path, "tensorflow")):
        with pytest.raises(UnsupportedError, match=f"needs the extra `{extra}`"):
            netfold.load(source)
