from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import netfold as nf
from netfold.ir import Guard, symbol
from netfold.ops import GraphBuilder

N = symbol("n")


def identity(dtype, shape=(N,)):
    b = GraphBuilder()
    return nf.compile(b.finish({"y": b.input("pixels", dtype, shape)}), "ref")


@pytest.fixture(scope="module", params=["ref", "cpu"])
def pair(request):
    b = GraphBuilder()
    left, right = b.input("left", np.float32, (N, 3)), b.input("right", np.float32, (N, 3))
    return nf.compile(b.finish({"z": b.add(left, right), "a": b.sub(left, right)}), request.param, threads=2)


def rows(count):
    return np.arange(count * 3, dtype=np.float32).reshape(count, 3)


def unaligned(array):
    moved = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    moved[...] = array
    return moved


def test_outputs_keep_the_models_order_by_name_and_by_place(pair):
    named = pair.run({"right": rows(2), "left": 3 * rows(2)})
    assert list(named) == ["z", "a"]
    np.testing.assert_array_equal(list(named.values()), [4 * rows(2), 2 * rows(2)])
    np.testing.assert_array_equal(pair(3 * rows(2), rows(2)), [4 * rows(2), 2 * rows(2)])


@pytest.mark.parametrize(
    "disguise",
    [
        np.asfortranarray,
        unaligned,
        np.ndarray.tolist,
        lambda array: np.repeat(array, 2, 1)[:, ::2],
        lambda array: np.broadcast_to(array, array.shape),
        lambda array: array.astype(">f4"),
        lambda array: array.astype(np.float64),
        lambda array: array.astype(np.uint8),
    ],
    ids=["fortran", "unaligned", "list", "strided", "read-only", "big-endian", "float64", "uint8"],
)
def test_any_form_of_an_array_gives_the_same_answer(pair, disguise):
    feed = disguise(rows(4))
    np.testing.assert_array_equal(pair(feed, rows(4))[0], 2 * rows(4))
    np.testing.assert_array_equal(feed, rows(4))


@pytest.mark.full
def test_a_torch_tensor_with_gradients_is_taken():
    import torch

    assert identity(np.float32)(torch.ones(2, requires_grad=True)).tolist() == [1, 1]


def test_threads_share_a_program_and_results_outlive_later_runs(pair):
    counts = list(range(12)) * 8
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda count: pair(rows(count), rows(count))[0], counts))
    for count, result in zip(counts, results):
        np.testing.assert_array_equal(result, 2 * rows(count))


def test_an_output_that_is_an_input_is_a_copy():
    feed = np.ones(3, np.float32)
    assert not np.shares_memory(identity(np.float32)(feed), feed)


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({"left": rows(2)}, r"missing input 'right': float32\[n, 3\]"),
        ({"left": rows(2), "Rigth": rows(2)}, r"no input 'Rigth' \(did you mean 'right'\?\)"),
        ({"left": rows(2), "right": rows(2).T}, r"'right' must be float32\[n, 3\], but has shape \[3, 2\]"),
        ({"left": rows(2), "right": rows(5)}, "n is 2 on axis 0 of input 'left', but 5 on axis 0 of input 'right'"),
        ({"left": rows(1), "right": [1, 2, 3]}, "add a batch axis"),
        ({"left": rows(2), "right": [[1, 2, 3], [4]]}, "'right' must be .* this list is no array"),
        ({"left": None, "right": rows(2)}, "'left' must be .* NoneType"),
        ({"left": rows(2) * 1j, "right": rows(2)}, "'left' must be .* complex64"),
        ([rows(2), rows(2)], "run takes a dict"),
    ],
)
def test_a_wrong_feed_is_refused_by_name(pair, feeds, message):
    with pytest.raises(nf.InputError, match=message):
        pair.run(feeds)


def test_a_wrong_positional_call_is_refused(pair):
    with pytest.raises(nf.InputError, match=r"'left': .* 'right': .* gave 1"):
        pair(rows(2))
    with pytest.raises(nf.InputError, match=r"use program\.run"):
        pair({"left": rows(2), "right": rows(2)})


@pytest.mark.parametrize(
    ("shape", "advice"), [((1, 8, 6, 3), r"array\.transpose\(0, 3, 1, 2\)"), ((8, 6, 3), r"array\[None\]\.transpose")]
)
def test_channels_last_gets_a_hint(shape, advice):
    with pytest.raises(nf.InputError, match=f"looks like NHWC.*{advice}"):
        identity(np.float32, (N, 3, 8, 6))(np.zeros(shape))


@pytest.mark.parametrize(
    ("feed", "dtype"),
    [
        ([1.5], np.int64),
        ([np.nan], np.int32),
        ([2.0**63], np.int64),
        ([2**31], np.int32),
        ([-1], np.uint8),
        ([-1], np.uint64),
        ([2**63], np.int64),
        ([2], np.bool_),
        ([0.5], np.bool_),
        ([2**24 + 1], np.float32),
        ([2**63 - 1], np.float64),
        ([70000], np.float16),
        ([1e300], np.float32),
    ],
)
def test_a_conversion_that_spoils_a_value_is_refused(feed, dtype):
    with pytest.raises(nf.InputError, match=f"'pixels' .* which {np.dtype(dtype).name} cannot"):
        identity(dtype)(feed)


@pytest.mark.parametrize(
    ("feed", "dtype"),
    [
        ([2.0, -(2.0**31)], np.int32),
        ([0, 255], np.uint8),
        ([0, 1], np.bool_),
        ([True, False], np.int64),
        ([2**24, -5], np.float32),
        ([0.1, np.inf, np.nan], np.float32),
        ([], np.int64),
    ],
)
def test_a_conversion_that_keeps_every_value_is_made(feed, dtype):
    np.testing.assert_array_equal(identity(dtype)(feed), np.array(feed, dtype), strict=True)


def test_a_scalar_stays_a_scalar():
    np.testing.assert_array_equal(identity(np.int64, ())(7), np.array(7), strict=True)


def test_a_broken_guard_names_the_layer_and_only_the_inputs_involved():
    b = GraphBuilder()
    x, _ = b.input("x", np.float32, (N,)), b.input("other", np.float32, (symbol("m"),))
    b.guard(Guard(N % 4, "==", 0, "the length must be a multiple of 4", "split"))
    program = nf.compile(b.finish({"y": x}), "ref")
    assert program(np.ones(8), [1]).shape == (8,)
    with pytest.raises(nf.InputError, match=r"layer 'split' cannot take input 'x' of shape \[6\]: the length must"):
        program(np.ones(6), [1])
    with pytest.raises(nf.InputError, match=r"would work with 'x' of shape \[12\]$"):
        program(np.ones(13), [1])


def test_sizes_keep_to_their_ranges_and_formulas():
    with pytest.raises(nf.InputError, match="from 1 to 4, but is 5"):
        identity(np.float32, (symbol("k", 1, 4),))(np.ones(5))
    doubled = identity(np.float32, (N, 2 * N))
    assert doubled(np.ones((2, 4))).shape == (2, 4)
    with pytest.raises(nf.InputError, match=r"axis 1 of input 'pixels' must have size 2\*n"):
        doubled(np.ones((2, 5)))


@pytest.mark.parametrize("target", ["ref", "cpu"])
def test_a_feed_may_override_a_default(target):
    b = GraphBuilder()
    x = b.input("x", np.float32, (2,))
    scale, shift = (b.optional_input(name, np.full(2, 2, np.float32)) for name in ("scale", "shift"))
    program = nf.compile(b.finish({"y": b.add(b.mul(x, scale), shift)}), target)
    assert program.run({"x": [1, 2], "shift": [10, 20]})["y"].tolist() == [12, 24]
    assert program.run({"shift": [0, 1], "x": [1, 2], "scale": [5, 5]})["y"].tolist() == [5, 11]
    assert program([1, 2]).tolist() == [4, 6]
    with pytest.raises(nf.InputError, match=r"'scale' must be float32\[2\]"):
        program.run({"x": [1, 2], "scale": [1, 2, 3]})
