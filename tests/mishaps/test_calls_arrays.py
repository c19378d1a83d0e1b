"""Whatever holds the numbers of a call, and what becomes of it and of the results."""

import array
import gc
import itertools

import numpy as np
import pytest

import netfold as nf
from netfold import ops
from netfold.ir import symbol
from tests.api.test_program import unaligned
from tests.cases.building import build, op
from tests.cases.control import branching
from tests.cpu.problem import INTEGERS

X = np.arange(24, dtype=np.float32).reshape(4, 6) - 5


@pytest.fixture(scope="module", params=["cpu", "ref"])
def target(request):
    return request.param


def identity(dtype, shape=None, target="ref"):
    b = ops.GraphBuilder()
    return nf.compile(b.finish({"y": b.input("x", dtype, (symbol("n"),) if shape is None else shape)}), target)


@pytest.fixture(scope="module")
def doubling(target):
    b = ops.GraphBuilder()
    return nf.compile(b.finish({"y": b.mul(b.input("x", np.float32, (symbol("n"), 6)), 2)}), target)


class Subclass(np.ndarray):
    pass


FORMS = {
    "reversed": lambda x: x[::-1, ::-1].copy()[::-1, ::-1],
    "field": lambda x: np.rec.fromarrays([x.astype(np.int8), x])["f1"],
    "big-endian, Fortran and float64": lambda x: np.asfortranarray(x.astype(">f8")),
    "big-endian integers": lambda x: x.astype(">i2"),
    "unaligned integers": lambda x: unaligned(x.astype(np.int64)),
    "bytes": lambda x: np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape),
    "subclass": lambda x: x.view(Subclass),
    "masked nowhere": lambda x: np.ma.array(x, mask=np.zeros(x.shape)),
    "objects": lambda x: x.astype(object),
    "long double": lambda x: x.astype(np.longdouble),
    "memoryview": memoryview,
    "rows": lambda x: tuple(array.array("f", row) for row in x),
}


@pytest.mark.parametrize("form", FORMS)
def test_any_holder_gives_the_same_answer_and_is_left_alone(doubling, form):
    feed = FORMS[form](X.copy())
    result = doubling(feed)
    assert type(result) is np.ndarray
    np.testing.assert_array_equal(result, 2 * X, strict=True)
    np.testing.assert_array_equal(np.asarray(feed), X)


def test_masked_elements_are_refused(doubling):
    with pytest.raises(nf.InputError, match=r"'x' .* masked.*filled"):
        doubling(np.ma.masked_less(X, 0))


@pytest.mark.parametrize("feed", [7, 7.0, np.int8(7), np.array(7), np.array(7, ">i8"), np.array(7, object)], ids=repr)
def test_a_scalar_in_any_form(feed, target):
    np.testing.assert_array_equal(identity(np.int64, (), target)(feed), np.array(7), strict=True)


@pytest.mark.full
def test_torch_tensors(doubling):
    torch = pytest.importorskip("torch")
    x = torch.tensor(X)
    trained = torch.nn.Parameter(x)
    for feed in (x, x.bfloat16(), x.half(), x.long(), x.T.contiguous().T, trained, (trained * 1).bfloat16()):
        np.testing.assert_array_equal(doubling(feed), 2 * X, strict=True)
    np.testing.assert_array_equal(doubling(x[:1].expand(3, 6)), 2 * X[[0, 0, 0]])
    np.testing.assert_array_equal(x, X)
    for feed in (x.to("meta"), x.to_sparse(), x * 1j, x.bfloat16() * 1e30):
        with pytest.raises(nf.InputError, match="'x' must be"):
            identity(np.float16, X.shape)(feed)


@pytest.mark.full
def test_bfloat16_from_torch_keeps_every_bit():
    torch, bfloat16 = pytest.importorskip("torch"), pytest.importorskip("ml_dtypes").bfloat16
    bits = np.array([0, 1, 0x3F81, 0x7F7F, 0x7F80, -0x8000], np.int16)
    result = identity(bfloat16)(torch.tensor(bits).view(torch.bfloat16))
    np.testing.assert_array_equal(result.view(np.int16), bits)


@pytest.mark.parametrize(
    ("feed", "dtype"),
    [
        ([2**53 + 1, 1.0], np.int64),
        ([np.array(2**53 + 1), np.float64(1)], np.int64),
        ([2**64 - 1, 1], np.uint64),
        ([np.uint64(2**63 - 1), -1], np.int64),
        ([2**70, 0.5], np.float32),
    ],
)
def test_a_list_keeps_integers_that_numpy_would_round(feed, dtype):
    assert identity(dtype)(feed).tolist() == [np.array(number).item() for number in feed]


@pytest.mark.parametrize(
    ("feed", "dtype"),
    [
        ([2**64], np.uint64),
        ([-(2**63) - 1], np.int64),
        ([2**63 + 1, -1], np.float64),
        ([2**53 + 1, 0.5], np.float64),
        ([2**60, 0.5], np.int64),
        ([2**64, np.nan], np.uint64),
        ([2**70 + 1], np.float32),
        ([2**200], np.float32),
        ([10**5000], np.float64),
        ([2**70], np.bool_),
        (np.array([2**31], ">i8"), np.int32),
    ],
    ids=lambda item: getattr(item, "__name__", ""),
)
def test_a_large_integer_that_would_change_is_refused(feed, dtype):
    with pytest.raises(nf.InputError, match=f"'x' .* which {np.dtype(dtype).name} cannot"):
        identity(dtype)(feed)


def test_channels_in_the_wrong_place_get_a_hint_either_way(target):
    with pytest.raises(nf.InputError, match=r"looks like NHWC where the model takes NCHW"):
        identity(np.float32, (symbol("n"), 3, symbol("h"), symbol("w")), target)(np.zeros((2, 8, 6, 3)))
    with pytest.raises(nf.InputError, match=r"looks like NCHW where the model takes NHWC.*\(0, 2, 3, 1\)"):
        identity(np.float32, (1, 8, 6, 3), target)(np.zeros((1, 3, 8, 6)))


@pytest.mark.parametrize("dtype", INTEGERS)
def test_division_by_zero_and_of_the_lowest_integer_by_minus_one(dtype, target):
    """With both operands fed, with a constant divisor, and folded. 19 elements make whole vectors and a tail."""
    lowest, b = np.iinfo(dtype).min, ops.GraphBuilder()
    pairs = [(7, 0, 0), (lowest, 0, 0), (0, 0, 0), (lowest, -1 if lowest else 1, lowest)]
    left, right, quotients = np.array(pairs, dtype)[np.arange(19) % 4].T
    x, y = b.input("x", dtype, (19,)), b.input("y", dtype, (19,))
    ways = [(x, y), (x, b.constant(right)), (b.constant(left), b.constant(right))]
    outputs = {f"{name}{way}": b.pointwise(name, *ways[way]) for name in ("div", "mod", "rem") for way in range(3)}
    results = nf.compile(b.finish(outputs | {"zero": b.div(x, 0)}), target).run({"x": left, "y": right})
    for name, result in results.items():
        np.testing.assert_array_equal(result, quotients * name.startswith("div"), name, strict=True)


@pytest.mark.parametrize("on_host", [False, True], ids=["kernels", "control flow"])
def test_results_are_the_callers_own(on_host, target):
    """Outputs that are an input, a weight, a view of either or one another, and an op that could work in place."""
    nodes = [op("Identity", "x", "same"), op("Identity", "w", "weight"), op("Transpose", "w", "turned")]
    nodes += [op("Flatten", "x", "flat", axis=0), op("Add", "x w", "sum"), op("Identity", "sum", "again")]
    if on_host:
        nodes += [branching("flag", [op("Identity", "x", "a")], [op("Identity", "w", "b")], "chosen")]
        nodes += [op("ScatterND", "x first row", "scattered")]
    constants = {"w": X + 1, "first": np.array([0]), "row": X[3]}
    case = build(nodes, {"x": X, "flag": True}, constants, " ".join(node.output[0] for node in nodes))
    program, x = nf.compile(case.model, target), X.copy()

    spoilt = list(program.run({"x": x, "flag": False}).values())
    expected = [result.copy() for result in spoilt]
    for result in spoilt:
        result.fill(-99)
    kept, others = (list(program.run({"x": x, "flag": flag}).values()) for flag in (False, True))
    assert not any(np.shares_memory(*pair) for pair in itertools.combinations([x, *spoilt, *kept, *others], 2))
    np.testing.assert_array_equal(x, X)

    program.run({"x": -x, "flag": True})
    del program
    gc.collect(1)
    np.testing.assert_equal(kept, expected)
    np.testing.assert_equal(kept[:2], [X, X + 1])
