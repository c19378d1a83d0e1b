"""Products, norms, attention, recurrent layers, lookups and masks in the real ncnn, against `ref`."""

import itertools

import numpy as np
import pytest

from netfold import ops
from netfold.errors import UnsupportedError
from netfold.ir import symbol
from tests.ncnn.running import check, exported, graph_of, random

pytest.importorskip("ncnn")
pytestmark = pytest.mark.full

LOWEST = float(np.finfo(np.float32).min)
SIGMOID, TANH = ("sigmoid", ()), ("tanh", ())


def weights(b, *shape, seed=1):
    return b.constant(random(*shape, seed=seed) / 2)


def check_on(build, folder, *arrays, free=()):
    """Of inputs of any types. The sizes in `free` become symbols."""
    b = ops.GraphBuilder()
    shapes = ([symbol(f"n{size}", 1) if size in free else size for size in array.shape] for array in arrays)
    inputs = [b.input(f"x{index}", array.dtype, shape) for index, (array, shape) in enumerate(zip(arrays, shapes))]
    graph = b.finish({"y": build(b, *inputs)})
    return check(graph, folder, {value.name: array for value, array in zip(inputs, arrays)})


@pytest.mark.parametrize(
    ("shape", "kind"),
    [
        ((6,), "InnerProduct"),
        ((1, 6), "InnerProduct"),
        (("n", 6), "InnerProduct"),
        ((1, 5, 6), "Gemm"),
        ((3, 16, 6), "Gemm"),
        (("n", "m", 6), "Gemm"),
        ((2, 3, "m", 6), "Gemm"),
    ],
)
@pytest.mark.parametrize("columns", [1, 7, 16])
def test_a_linear_layer_is_one_layer(tmp_path, shape, kind, columns):
    graph = graph_of(lambda b, x: b.add(b.matmul(x, weights(b, 6, columns)), weights(b, columns)), shape)
    layers = check(graph, tmp_path, n=3, m=4)
    assert layers[kind] == 1 and set(layers) <= {kind, "Reshape"}


def test_a_bias_by_row_is_not_fused(tmp_path):
    check(graph_of(lambda b, x: b.add(b.matmul(x, weights(b, 6, 5)), weights(b, 5, 1)), (1, 5, 6)), tmp_path)


@pytest.mark.parametrize(
    "shapes",
    [
        ((3, 4), (4, 5)),
        ((1, 3, 4), (1, 4, 5)),
        ((2, 3, 4), (4, 5)),
        ((2, 8, 3, 4), (1, 8, 4, 5)),
        ((2, 1, 3, 4), (3, 4, 5)),
        (("n", 2, "m", 4), ("n", 2, 4, "m")),
        ((2, 3, 2, 2, 4), (2, 3, 2, 4, 3)),
        ((3, 4), (4,)),
        ((4,), (2, 4, 3)),
    ],
)
def test_products_of_two_inputs(tmp_path, shapes):
    assert check(graph_of(lambda b, x, y: b.matmul(x, y), *shapes), tmp_path, n=3, m=5)["MatMul"] == 1


def test_a_product_absorbs_a_transpose(tmp_path):
    graph = graph_of(lambda b, x, y: b.matmul(x, b.transpose(y, (0, 2, 1))), (2, 3, 4), (2, 5, 4))
    assert check(graph, tmp_path) == {"MatMul": 1}


@pytest.mark.parametrize(
    ("op", "shape", "affine", "kind"),
    [
        (ops.LayerNorm((1,), 1e-3), (3, 7), (7,), "LayerNorm"),
        (ops.LayerNorm((2,), 1e-3), ("n", "m", 7), (7,), "LayerNorm"),
        (ops.LayerNorm((2, 3), 1e-3), (1, 16, 3, 5), (3, 5), "LayerNorm"),
        (ops.LayerNorm((1, 2, 3), 1e-3), (2, 4, 3, 5), (4, 3, 5), "LayerNorm"),
        (ops.LayerNorm((1,), 1e-3), (1, 8, 3, 5), (8, 1, 1), "LayerNorm"),
        (ops.LayerNorm((2, 3), 1e-3), (2, 16, "n", 5), (16, 1, 1), "InstanceNorm"),
        (ops.LayerNorm((2,), 1e-3), (1, 8, "m"), (8, 1), "GroupNorm"),
        (ops.LayerNorm((1, 2, 3), 1e-3), (2, 6, 3, 5), (6, 1, 1), "GroupNorm"),
        (ops.LayerNorm((2, 3, 4), 1e-3), (1, 4, 4, "n", 5), (4, 4, 1, 1), "GroupNorm"),
        (ops.RmsNorm((2,), 1e-3), (2, "m", 7), (7,), "RMSNorm"),
    ],
)
def test_a_norm_takes_its_gain_and_shift(tmp_path, op, shape, affine, kind):
    def build(b, x):
        gained = b.mul(b.emit(op, x), weights(b, *affine))
        return gained if kind == "RMSNorm" else b.add(gained, weights(b, *affine, seed=2))

    layers = check(graph_of(build, shape), tmp_path, n=3, m=4)
    assert layers[kind] == 1 and set(layers) <= {kind, "Reshape", "Permute"}


@pytest.mark.parametrize("shape", [(5,), (1, 16), (2, 8, 3), ("n", 4, "m", 5), (1, 3, 4, "m"), (2, 16, 2, 3, 4)])
@pytest.mark.parametrize("kind", [ops.Softmax, ops.LogSoftmax, ops.LayerNorm, ops.RmsNorm])
def test_any_axes(tmp_path, kind, shape):
    choices = [axes for count in (1, 2) for axes in itertools.combinations(range(len(shape)), count)]
    arguments = (1e-2,) if kind in (ops.LayerNorm, ops.RmsNorm) else ()
    graph = graph_of(lambda b, x: [b.emit(kind(axes, *arguments), x) for axes in choices], shape)
    check(graph, tmp_path, n=3, m=6)


def test_log_softmax_does_not_underflow(tmp_path):
    check_on(lambda b, x: b.emit(ops.LogSoftmax((1,)), x), tmp_path, np.float32([[0, -300, 200]]))


@pytest.mark.parametrize("batch", [1, 2, "n"])
@pytest.mark.parametrize("groups", [1, 2, 4])
@pytest.mark.parametrize("bias", [None, (1, 1, 1, "k"), (1, 1, "q", "k"), (None, 1, 1, "k"), (1, 4, "q", "k")])
def test_attention(tmp_path, batch, groups, bias):
    def build(b, query, key, value, *mask):
        scores = (*query.shape[:3], key.shape[2])
        return b.emit(ops.Attention(0.3), query, key, value, *(b.broadcast(each, scores) for each in mask))

    shapes = [(batch, 4, "q", 6), (batch, groups, "k", 6), (batch, groups, "k", 3)]
    shapes += [[batch if size is None else size for size in bias]] if bias else []
    assert check(graph_of(build, *shapes), tmp_path, n=3, q=17, k=9)["SDPA"] == 1


def test_attention_whose_leading_axis_is_not_the_batch(tmp_path):
    def build(b, x, bias):
        windows = b.reshape(x, (3, 2, 5, 4))
        return b.emit(ops.Attention(), windows, windows, windows, b.broadcast(bias, (3, 2, 5, 5)))

    assert check(graph_of(build, (1, 120), (3, 1, 5, 5)), tmp_path)["SDPA"] == 1


@pytest.mark.parametrize("softcap", [None, 2.0])
def test_a_query_without_keys_gives_zeros(tmp_path, softcap):
    def build(b, x, visible):
        bias = b.select(visible, b.scalar(0, np.float32), -np.inf)
        return b.emit(ops.Attention(softcap=softcap), x, x, x, b.broadcast(bias, (1, 2, 5, 5)))

    check_on(build, tmp_path, random(1, 2, 5, 4), np.tri(5, k=-1, dtype=bool))


@pytest.mark.parametrize("free", [(), (7,)])
@pytest.mark.parametrize("fill", [-np.inf, LOWEST, -1e4])
@pytest.mark.parametrize("dtype", [np.int64, bool])
def test_a_causal_mask_with_padding(tmp_path, dtype, fill, free):
    def build(b, x, mask):
        places = b.iota(x.shape[2])
        causal = b.pointwise("less_equal", places, b.unsqueeze(places, [1]))
        visible = b.pointwise("and", causal, b.unsqueeze(b.cast(mask, bool), [1, 2]))
        bias = b.broadcast(b.select(visible, b.scalar(0, np.float32), fill), (*x.shape[:3], x.shape[2]))
        return b.emit(ops.Attention(), x, x, x, bias)

    mask = (np.arange(7) < [[5], [7]]).astype(dtype)
    assert check_on(build, tmp_path, random(2, 3, 7, 4), mask, free=free)["SDPA"] == 1


@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize(("width", "angles"), [(2, (1, 1)), (6, (2, 1)), (40, (1, 1)), (6, (1, 3))])
def test_rotary(tmp_path, interleaved, width, angles):
    def build(b, x, *tables):
        return b.emit(ops.Rotary(interleaved), x, *(b.broadcast(t, (*x.shape[:3], width // 2)) for t in tables))

    graph = graph_of(build, (2, 3, "m", width), *[(*angles, "m", width // 2)] * 2)
    assert ("RotaryEmbed" in check(graph, tmp_path, m=5)) == (angles[1] == 1)


def recurrent(b, op, x, *states, hidden=5):
    width, x = op.gates * hidden, b.transpose(x, (1, 0, 2))
    states = states or [b.full((x.shape[1], hidden), 0, np.float32)] * op.states
    vector = [weights(b, op.vector_gates * hidden, seed=3)] if op.vector_gates else []
    learnt = weights(b, width, x.shape[2]), weights(b, width, hidden), weights(b, width)
    sequence, *finals = b.emit_all(op, x, *learnt, *states, *vector)
    return b.transpose(sequence, (1, 0, 2)), *finals


@pytest.mark.parametrize("sizes", [(1, 1), (1, 16), (3, 7), ("n", "m")])
@pytest.mark.parametrize("fed", [False, True])
@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("kind", ["RNN", "GRU", "LSTM"])
def test_recurrent_layers(tmp_path, kind, reverse, fed, sizes):
    op = {
        "RNN": ops.Rnn((TANH,), reverse),
        "GRU": ops.Gru((SIGMOID, TANH), reverse, reset_after=True),
        "LSTM": ops.Lstm((SIGMOID, TANH, TANH), reverse),
    }[kind]
    graph = graph_of(lambda b, *xs: recurrent(b, op, *xs), (*sizes, 3), *[(sizes[0], 5)] * (op.states * fed))
    layers = check(graph, tmp_path, n=2, m=9)
    assert layers[kind] == 1 and set(layers) <= {kind, "Reshape"}


@pytest.mark.parametrize(
    "op", [ops.Rnn((("relu", ()),)), ops.Gru((SIGMOID, TANH), True), ops.Lstm((SIGMOID, TANH, TANH), peepholes=True)]
)
def test_other_gates_need_a_fixed_length(tmp_path, op):
    check(graph_of(lambda b, x: recurrent(b, op, x), (2, 6, 3)), tmp_path)
    with pytest.raises(UnsupportedError, match="a recurrent layer needs"):
        exported(graph_of(lambda b, x: recurrent(b, op, x), (2, "m", 3)), tmp_path)


@pytest.mark.parametrize("shape", [(), (16,), (1, 4), (3, 4), (2, 3, 4)])
@pytest.mark.parametrize(("table", "axis"), [((9, 5), 0), ((9,), 0), ((2, 9, 3), 1)])
def test_embedding(tmp_path, shape, table, axis):
    ids = np.asarray(np.random.default_rng(0).integers(0, 9, shape))
    assert check_on(lambda b, x: b.gather(weights(b, *table), x, axis), tmp_path, ids, free=(4,))["Embed"] == 1


@pytest.mark.parametrize("indices", [2, -1, [1, 2, 3], [0, 2, 4], [3, 3], [4, 0, 1, -1], [[0, 1], [3, 1]], [[0], [1]]])
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_known_indices(tmp_path, indices, axis):
    check(graph_of(lambda b, x: b.gather(x, b.constant(indices), axis), (5, "m", 7)), tmp_path, m=6)


def test_positions_of_a_dynamic_length_are_a_crop(tmp_path):
    def build(b, x):
        return b.add(x, b.gather(weights(b, 20, 4), b.add(b.iota(x.shape[1]), 2), 0))

    assert "Embed" not in check(graph_of(build, (1, "m", 4)), tmp_path, m=7)


def test_fed_indices_into_computed_data_are_refused(tmp_path):
    with pytest.raises(UnsupportedError, match="only in a constant table"):
        check_on(lambda b, x, ids: b.gather(x, ids, 1), tmp_path, random(1, 4), np.array([1, 0]))


MASKS = [
    lambda b, x: b.cast(x, np.float32),
    lambda b, x: b.mul(b.sub(1, b.cast(b.unsqueeze(x, [1]), np.float32)), -1e4),
    lambda b, x: b.select(b.pointwise("equal", x, 0), b.scalar(-np.inf, np.float32), 0),
]


@pytest.mark.parametrize("function", [*MASKS, lambda b, x: b.cast(b.pointwise("mod", b.mul(x, 3), 4), np.float32)])
def test_a_function_of_one_byte_is_right_for_every_byte(tmp_path, function):
    layers = check_on(function, tmp_path, np.arange(256, dtype=np.uint8).reshape(2, 128), free=(2, 128))
    assert layers.get("Embed", 0) <= 1


@pytest.mark.parametrize("function", MASKS)
def test_a_function_of_a_wide_integer_is_right_beyond_any_table(tmp_path, function):
    layers = check_on(function, tmp_path, np.array([[1, 0, 300_000], [0, -7, 1]]), free=(2, 3))
    assert "Embed" not in layers


def test_a_comparison_with_a_large_token_is_right_for_every_id(tmp_path):
    ids = np.array([[0, 255, 50255, 50256, 50257, 200000]])
    check_on(lambda b, x: b.cast(b.pointwise("equal", x, 50256), np.float32), tmp_path, ids)


def test_notes_give_the_values_that_inputs_may_hold(tmp_path):
    def build(b, ids, counts):
        return b.add(b.gather(weights(b, 9), ids, 0), b.cast(counts, np.float32))

    notes = " ".join(exported(graph_of(build, (1, 4), (1, 4), dtype=np.int64), tmp_path)[0].notes)
    assert "'x0' may hold 0 to 8:" in notes and "'x1' is float32 in ncnn" in notes


@pytest.mark.parametrize("free", [(), (2, 5)])
def test_mean_pooling_with_a_mask(tmp_path, free):
    def build(b, x, mask):
        total = b.reduce("sum", b.mul(x, b.cast(b.unsqueeze(mask, [2]), np.float32)), [1], keep_axes=False)
        return b.div(total, b.cast(b.max(b.reduce("sum", mask, [1]), 1), np.float32))

    check_on(build, tmp_path, random(2, 5, 3), np.array([[1, 1, 1, 0, 0], [0] * 5]), free=free)


@pytest.mark.parametrize("function", ["less", "less_equal", "equal"])
def test_comparing_and_choosing_keep_infinities(tmp_path, function):
    numbers = np.float32([-np.inf, LOWEST, -1, 0, 1e-30, 1, -LOWEST, np.inf])
    pairs = (np.repeat(numbers, 8), np.tile(numbers, 8), np.tile(numbers[::-1], 8))
    check_on(lambda b, x, y, z: b.select(b.pointwise(function, x, y), z, x), tmp_path, *pairs)


@pytest.mark.parametrize("shape", [(1,), (37,), (1, 16, 5), (2, 3, 5, 7)])
@pytest.mark.parametrize("by_row", [False, True])
def test_a_nan_that_is_not_chosen_is_dropped(tmp_path, shape, by_row):
    chosen = random(*shape[:-1], 1 if by_row else shape[-1]) > 0
    x = np.where(chosen, random(*shape, seed=1), np.float32(np.nan))
    check_on(lambda b, chosen, x: b.select(chosen, x, 2), tmp_path, chosen, x)


def test_integers_that_floats_would_round_are_refused(tmp_path):
    def build(b, x, y):
        return b.cast(b.sub(b.add(x, 2**30), b.add(y, 2**30)), np.float32)

    with pytest.raises(UnsupportedError, match="floats cannot stand in"):
        check_on(build, tmp_path, np.array([1, 2]), np.array([2, 1]))


def test_a_rounded_quotient_is_refused_unless_it_is_exact(tmp_path):
    whole = np.arange(-20, 21, dtype=np.float32)
    check_on(lambda b, x: b.pointwise("floor", b.div(x, 4)), tmp_path, whole)
    with pytest.raises(UnsupportedError, match="division is approximate"):
        check_on(lambda b, x, y: b.pointwise("floor", b.div(x, y)), tmp_path, whole, whole)


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_many_known_indices_are_sampled(tmp_path, axis):
    shape = [5000 if at == axis else 2 for at in range(3)]
    indices = np.random.default_rng(0).integers(-5000, 5000, (4, 50))
    assert check(graph_of(lambda b, x: b.gather(x, b.constant(indices), axis), shape), tmp_path)["GridSample"] == 1


def test_float16_weights_do_not_move_known_indices(tmp_path):
    indices, x = np.random.default_rng(0).integers(0, 5000, 100), random(1, 5000)
    run = exported(graph_of(lambda b, x: b.gather(x, b.constant(indices), 1), x.shape), tmp_path, fp16=True)[1]
    np.testing.assert_array_equal(run({"x0": x})["y0"], x[:, indices])


@pytest.mark.parametrize("reduction", ["none", "add", "mul", "max", "min"])
def test_a_scatter_with_known_indices(tmp_path, reduction):
    def build(b, x, updates):
        return b.emit(ops.ScatterND(reduction), x, b.constant([[0, 1], [2, -1], [0, 1], [1, 0]]), updates)

    check(graph_of(build, (3, 4, "m"), (4, "m")), tmp_path, m=5)
