"""Names, sizes, storage and circle."""

import numpy as np
import pytest

pytest.importorskip("ai_edge_litert")
pytest.importorskip("circle_schema")

import netfold as nf
from netfold import ops
from netfold.formats.tflite import CIRCLE
from netfold.verification.litert import open_litert
from tests.tflite import composed_cases as composed
from tests.tflite.building import Net, assert_alike, compare, constant, floats, integers, result, single, weights
from tests.tflite.cases import INT

pytestmark = pytest.mark.full


def run(data, feeds, **keywords):
    return nf.compile(data, "cpu", threads=1, **keywords).run(feeds)


def flattening(free=()):
    """A strided convolution, and a reshape to [batch, -1] that is computed from its shape."""
    net = Net()
    operands = floats(1, 6, 7, 3, free=free), weights(4, 3, 3, 3), weights(4)
    y = net.op("CONV_2D", *operands, options="Conv2D", strideH=2, strideW=2)
    shape = net.op("SHAPE", y, out=INT, options="Shape", outType=2)
    bounds = constant([0]), constant([1]), constant([1])
    batch = net.op("STRIDED_SLICE", shape, *bounds, out=INT, options="StridedSlice", shrinkAxisMask=1)
    net.op("RESHAPE", y, net.op("PACK", batch, constant(-1), out=result(np.int32, 2), options="Pack", valuesCount=2))
    return net


def test_sizes_of_the_shape_signature_are_symbolic():
    feeds = [{"t0": floats(*shape, 3).array} for shape in ((1, 6, 7), (3, 9, 4), (2, 1, 1))]
    graph = compare(flattening(free=(0, 1, 2)).bytes(), *feeds)
    assert graph.outputs[0].shape[0] == graph.inputs[0].shape[0] != 1
    assert not any(isinstance(node.op, ops.ReadSizes | ops.Sizes) for node in graph.nodes)


def test_shapes_override_the_file():
    graph = compare(flattening().bytes(), {"t0": floats(2, 5, 8, 3).array}, shapes={"t0": ("n", 5, 8, 3)})
    assert str(graph.outputs[0].value.type) == "float32[n, 48]"


def test_outputs_cut_before_an_unknown_op():
    net = Net()
    net.op("Mystery", net.op("EXP", floats(2, 3)), custom=b"?")
    graph = compare(net.bytes(), net.feeds, outputs=["t1"])
    assert [output.name for output in graph.outputs] == ["t1"]


def two_signatures():
    net = single("EXP", floats(2, 3))
    other = net.nested()
    other.op("SUB", floats(4), floats(4))

    def signature(key, number, inputs, outputs):
        maps = [
            [net.table("TensorMap", name=n, tensorIndex=i) for n, i in names.items()] for names in (inputs, outputs)
        ]
        return net.table("SignatureDef", signatureKey=key, subgraphIndex=number, inputs=maps[0], outputs=maps[1])

    first = signature("grow", 0, {"x": 0}, {"y": 1})
    net.model.signatureDefs = [first, signature("serving_default", 1, {"a": 1, "b": 0}, {"y": 2})]
    return net.bytes()


def test_the_default_signature_is_the_model():
    feeds = {"b": floats(4).array, "a": floats(4).array}
    assert [value.name for value in compare(two_signatures(), feeds).inputs] == ["b", "a"]
    assert_alike(run(two_signatures(), feeds), {"y": feeds["b"] - feeds["a"]})


def test_outputs_choose_another_signature():
    compare(two_signatures(), {"x": floats(2, 3).array}, outputs=["grow/y"])


def test_repeated_and_empty_names_become_distinct():
    net = single("SUB", floats(3), floats(3))
    for tensor, name in zip(net.graph.tensors, ("x", "x", None)):
        tensor.name = name
    graph = compare(net.bytes(), {"x": floats(3).array, "x_1": floats(3).array})
    assert graph.outputs[0].name == "tensor_2"


def test_weights_after_the_flatbuffer_are_views():
    net = single("FULLY_CONNECTED", floats(2, 40), weights(30, 40), None, options="FullyConnected")
    buffer = net.model.buffers[1]
    stored, buffer.data, buffer.offset, buffer.size = buffer.data.tobytes(), None, 1024, buffer.data.size
    data = net.bytes().ljust(1024, b"\0") + stored
    (array,) = (node.op.tensor.array for node in compare(data, net.feeds).nodes if isinstance(node.op, ops.Constant))
    assert np.shares_memory(array, np.frombuffer(data, np.uint8))
    with pytest.raises(nf.NetfoldError, match="a buffer ends at byte"):
        nf.load(data[:-1])


def test_dynamic_range_weights_meet_float_activations():
    kernel = composed.steps(5, 16).quantized(np.float32([0.01, 0.02, 0.005, 0.01, 0.03])).fixed
    net = single("FULLY_CONNECTED", floats(3, 16), kernel, None, options="FullyConnected")
    actual = run(net.bytes(), net.feeds)
    assert_alike(actual, {"t2": net.feeds["t0"] @ (kernel.array.T * kernel.scale)})
    rounded = open_litert(net.bytes(), nf.load(net.bytes()), reference=True).run(net.feeds)["t2"]
    assert np.abs(actual["t2"] - rounded).max() < 0.02 * np.abs(rounded).max()  # LiteRT rounds its input to 8 bits


def test_four_bit_weights_are_unpacked():
    packed = integers(12, low=-128, high=128, dtype=np.int8).quantized(0.1).fixed
    out = result(np.int8).quantized(0.05, 1)
    net = single("FULLY_CONNECTED", composed.steps(3, 6), packed, None, out=out, options="FullyConnected")
    net.graph.tensors[1].type, net.graph.tensors[1].shape = net.schema.TensorType.INT4, [4, 6]
    compare(net.bytes(), net.feeds, steps=1)


def test_circle_options_are_read_with_its_schema():
    pytest.importorskip("onert")
    net = Net(CIRCLE)
    shape = result(np.float32, 2, 3, 5)
    y = net.op("BATCH_MATMUL", floats(2, 4, 3), floats(2, 4, 5), out=shape, options="BatchMatMul", adjointLhs=True)
    net.op("RMS_NORM", y, weights(5), out=shape, options="RmsNorm", epsilon=0.1)
    compare(net.bytes(), net.feeds, net.feeds)


def test_circle_instance_norm_follows_its_formula():
    x, gain, shift = floats(2, 3, 4, 5), weights(5), weights(5)
    options = {"options": "InstanceNorm", "epsilon": 0.1, "fusedActivationFunction": 1}
    net = single("INSTANCE_NORM", x, gain, shift, schema=CIRCLE, **options)
    centred = x.array - x.array.mean((1, 2), keepdims=True)
    expected = centred / np.sqrt(x.array.var((1, 2), keepdims=True) + 0.1) * gain.array + shift.array
    assert_alike(run(net.bytes(), net.feeds), {"t3": np.maximum(expected, 0)})


def test_verify_uses_litert(tmp_path):
    path = tmp_path / "model.tflite"
    path.write_bytes(flattening(free=[0]).bytes())
    report = nf.verify(path)
    assert report.ok and "LiteRT" in str(report)
