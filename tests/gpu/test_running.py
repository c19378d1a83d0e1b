"""Feeds, plans, capture and tuning: on the device or the interpreter, and under a stand-in for `torch.cuda`."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from typer.testing import CliRunner

import netfold as nf
from netfold import ops
from netfold.cli.app import app
from netfold.compat import migraphx, standing_in
from netfold.compat import onnxruntime as ort
from netfold.ir import symbol
from netfold.targets.gpu import devices, executable
from tests.cases.building import rand, single
from tests.gpu.networks import Layers, assert_like_ref

torch = pytest.importorskip("torch")
pytestmark = [pytest.mark.full, pytest.mark.usefixtures("gpu")]


@pytest.fixture
def stand_in(monkeypatch):
    from tests.gpu.recording import RecordingCuda

    def install(**options):
        cuda = RecordingCuda(**options)
        monkeypatch.setattr(devices, "current_device", lambda: cuda.as_device)
        return cuda

    return install


@pytest.fixture
def place(gpu, stand_in):
    """Where a tensor counts as being on the device."""
    return "cuda" if gpu else stand_in() and "cpu"


class Foreign:
    """Another library's tensor, which offers DLPack alone."""

    def __init__(self, tensor):
        self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__


def scaled():
    b = ops.GraphBuilder()
    x = b.input("x", "float32", (symbol("rows"), 4))
    return nf.compile(b.finish({"y": b.mul(x, b.constant(np.float32([1, 2, 3, 4])))}), "gpu")


def assert_scales(program, feed, array):
    result = program(feed)
    assert type(result) is np.ndarray
    assert result.flags.owndata
    np.testing.assert_array_equal(result, array * np.float32([1, 2, 3, 4]))


def product(dtype="float16"):
    net = Layers(dtype)
    return net.b.finish({"y": net.linear(net.b.input("x", dtype, (40, 72)), 24)}), {"x": rand(0, 40, 72).astype(dtype)}


def test_a_plan_is_captured_once_and_reads_each_tensor_where_it_is(stand_in):
    cuda, program = stand_in(), scaled()
    tensors = [torch.from_numpy(rand(seed, 5, 4)).clone() for seed in range(3)]
    cuda.log.clear()
    for tensor in tensors:
        assert cuda.as_device.take(tensor, program.inputs[0]).address == tensor.data_ptr()
        assert_scales(program, tensor, tensor.numpy())
    assert_scales(program, rand(9, 5, 4), rand(9, 5, 4))
    runs = ["after caller, launch", "after caller, capture, replay", "after caller, replay", "replay"]
    assert ", ".join(cuda.log) == ", ".join(f"{run}, wait" for run in runs)


def test_plans_are_bounded_survive_growth_and_need_no_new_code(stand_in, monkeypatch):
    monkeypatch.setattr(executable, "MOST_PLANS", 2)
    cuda, program = stand_in(), scaled()
    for seed, rows in enumerate((3, 3, 700, 3, 3, 0, 0, 1, 16)):
        assert_scales(program, rand(seed, rows, 4), rand(seed, rows, 4))
    cuda.log.clear()
    program(rand(0, 3, 4))
    assert (cuda.log, len(cuda.loaded)) == (["launch", "wait"], 1)


def test_tensors_of_any_layout_and_type(place):
    program, whole = scaled(), torch.arange(25.0, device=place)
    plain = whole[:24].view(6, 4)
    for tensor in (plain, whole[1:].view(6, 4), whole[:24].view(4, 6).T, plain.half(), plain.bfloat16(), plain.long()):
        assert_scales(program, tensor, tensor.float().cpu().numpy())
    for feed in (Foreign(plain), Foreign(plain.cpu()), plain.clone().requires_grad_()):
        assert_scales(program, feed, plain.cpu().numpy())
    with pytest.raises(nf.InputError, match="holds the float64"):
        program(plain.double() * 1e300)
    with pytest.raises(nf.InputError, match="has shape"):
        program(whole)


def test_threads_share_a_program(place):
    program = scaled()
    with ThreadPoolExecutor(4) as pool:
        feeds = [rand(seed, 1 + seed % 5 * 9, 4) for seed in range(24)]
        list(pool.map(lambda feed: assert_scales(program, feed, feed), feeds))


def test_ops_of_the_host_are_shown_and_take_tensors(place):
    program = nf.compile(single("NonZero", rand(0, 3, 4)).model, "gpu")
    feed = torch.eye(3, 4, device=place)
    np.testing.assert_array_equal(program(feed), [[0, 1, 2]] * 2)
    assert not all(step.native for step in program.describe({"x0": feed}).steps)


@pytest.mark.parametrize(("rows", "index"), [(5, 5), (5, -6), (5, 2**32), (5, -(2**63)), (0, 0)])
def test_a_bad_index_is_refused_as_on_cpu_and_the_program_still_works(rows, index):
    model = single("Gather", rand(0, 5, 3), np.array([0, 1])).symbolic().model
    program, table = nf.compile(model, "gpu"), rand(0, 5, 3)
    with pytest.raises(nf.InputError, match=r"out of range.*in layer") as expected:
        nf.compile(model, "cpu")(table[:rows], np.array([0, index]))
    for _ in range(3):
        with pytest.raises(nf.InputError) as raised:
            program(table[:rows], np.array([0, index]))
        assert str(raised.value) == str(expected.value)
        np.testing.assert_array_equal(program(table, np.array([4, -5])), table[[4, 0]])


def test_the_fastest_tile_is_cached_for_its_device(stand_in):
    graph, feeds = product()

    def run(**options):
        cuda = stand_in(cost=lambda source: 1 / source.warps + source.stages, **options)
        assert_like_ref(nf.compile(graph, "gpu"), feeds)
        return cuda

    first, second = run(), run()
    assert len(first.loaded) > 1
    assert second.loaded == [first.last] == [min(first.loaded, key=first.cost)]
    other = run(name="Another", fits=lambda source: source != first.last)
    assert (other.loaded, other.last in first.loaded, other.last != first.last) == (first.loaded, True, True)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_every_candidate_is_right(dtype, stand_in):
    (graph, feeds), survey = product(dtype), stand_in()
    nf.compile(graph, "gpu")
    for source in survey.loaded:
        stand_in(fits=source.__eq__)
        assert_like_ref(nf.compile(graph, "gpu"), feeds)


def test_a_kernel_that_fits_in_no_way_is_an_error(stand_in):
    stand_in(fits=lambda source: False)
    with pytest.raises(nf.CompileError, match=r"matmul\+add.*Stand-in: out of shared memory"):
        nf.compile(product()[0], "gpu")


def test_a_program_says_what_runs_it(gpu):
    program = scaled()
    assert ("interpreter" in program.device, program.device in repr(program)) == (not gpu, True)


@pytest.mark.parametrize("command", [["inspect"], ["bench", "--seconds", "0.05"]])
def test_reports_say_what_ran(command, tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(single("Relu", rand(0, 3, 4)).model.SerializeToString())
    result = CliRunner().invoke(app, [*command, str(path), "--target", "gpu"])
    assert devices.current_device().name in result.output


def test_the_stand_ins_reach_the_target(monkeypatch):
    monkeypatch.setattr(devices, "real_backend", lambda: "cuda")
    monkeypatch.setitem(standing_in.GPU_ALLOWED, "onnxruntime", True)
    case = single("Relu", rand(0, 3, 4))
    data, expected = case.model.SerializeToString(), np.maximum(case.feeds["x0"], 0)
    session = ort.InferenceSession(data, providers=ort.get_available_providers())
    assert (session.program.target, session.get_providers()[0]) == ("gpu", "CUDAExecutionProvider")
    np.testing.assert_array_equal(session.run(None, case.feeds)[0], expected)
    session.set_providers(["CPUExecutionProvider"])
    assert session.program.target == "cpu"
    program = migraphx.parse_onnx_buffer(data)
    program.compile(migraphx.get_target("gpu"))
    np.testing.assert_array_equal(program.run(case.feeds)[0], expected)
