"""The stages together."""

import numpy as np
import pytest

from netfold import ops
from netfold.errors import OptionError
from netfold.ir.interpreter import interpret
from netfold.passes import STAGES, optimise
from netfold.passes.specialise import fix_defaults
from netfold.rewrite import Trace
from tests.passes.arithmetic_cases import batch_norm, convolved, per_channel
from tests.passes.drawing import Draw, assert_same, labels
from tests.passes.movement_cases import attention_keys
from tests.passes.recognition_cases import gelu


@pytest.mark.parametrize("op", [ops.Conv, ops.ConvTranspose])
def test_batch_norms_leave_one_layer_and_one_bias(op):
    b = Draw(1)
    graph, _ = b.check(batch_norm(b, batch_norm(b, b.add(convolved(b, op), per_channel(b)))))
    assert labels(graph) == {op.name: 1, "add": 1}


def test_bias_and_activation_end_up_directly_on_their_layer():
    b = Draw(1)
    flat = b.transpose(b.squeeze(b.conv(b.x(b.size(), 2, 7, 1), b.weights(4, 2, 3, 1)), [3]), (0, 2, 1))
    graph, _ = b.check(b.mul(y := b.add(flat, b.weights(4)), b.call("sigmoid", y)))
    assert list(labels(graph)) == ["conv", "add", "silu", "reshape", "transpose"]


def test_attention_keys_are_transposed_once():
    b = Draw(1)
    assert labels(b.check(attention_keys(b))[0]) == {"reshape": 1, "transpose": 1}


def test_a_scale_beside_a_gelu_does_not_hide_it():
    for seed in range(6):
        b = Draw(seed)
        assert labels(b.check(b.mul(gelu(b), 3))[0]) == {"gelu": 1, "mul": 1}


def random_step(b, x):
    axis, order = int(b.random.integers(x.rank)), b.random.permutation(x.rank).tolist()
    shape, size = x.shape, x.shape[axis]
    operand = b.weights(*(b.pick(1, size) if isinstance(size, int) else 1 for size in shape))
    steps = [
        lambda: b.transpose(x, order),
        lambda: b.reshape(x, [shape[index] for index in order]),
        lambda: b.reshape(x, (shape[0] * shape[1], *shape[2:])) if x.rank > 1 else x,
        lambda: b.broadcast(b.unsqueeze(x, [axis]), (*shape[:axis], b.pick(1, 2), *shape[axis:])),
        lambda: b.slice_axis(x, axis, size - 1, (size + 1) // 2, -2),
        lambda: b.gather(x, b.constant([b.pick(0, -1)]), axis),
        lambda: b.concat([x, b.call("abs", x)], axis),
        lambda: b.pad(x, [(int(index == axis), 0) for index in range(x.rank)], b.pick("constant", "edge"), 1),
        lambda: b.pointwise(b.pick("add", "sub", "mul", "max"), x, operand),
        lambda: b.call("tanh", x),
    ]
    return b.pick(*steps)()


def test_random_chains_of_moves_and_arithmetic_keep_their_result():
    rules = set()
    for seed in range(150):
        b = Draw(seed)
        values = [b.x(b.size(1, 3), b.pick(1, 2), 6)]
        for _ in range(8):
            values.append(random_step(b, values[-1]))
        rules |= set(b.check((values[-1], b.pick(*values)))[1])
    assert len(rules) > 12


def test_rewrites_grow_linearly_with_a_chain_of_moves_that_do_not_cancel():
    def rewrites(length):
        b, trace = Draw(0), Trace()
        x = b.x(6, 4)
        for _ in range(length):
            x = b.call("tanh", b.transpose(b.reshape(x, (6, 4)), (1, 0)))
        optimise(b.graph(x), trace)
        return len(trace.steps)

    assert 0 < rewrites(400) < 2.2 * rewrites(200)


def test_untouched_weights_are_shared_with_the_source():
    b = Draw(0)
    weights = b.weights(100, 100)
    graph = optimise(b.graph(b.matmul(b.x(2, 100), b.transpose(weights, (1, 0)))))
    assert np.shares_memory(graph.outputs[0].value.operands[1].op.tensor.array, weights.op.tensor.array)


def test_the_pipeline_stops_after_a_named_stage():
    b = Draw(0)
    graph = b.graph(gelu(b))
    assert "erf" in labels(optimise(graph, stop_after_stage=STAGES[0].name))
    assert labels(optimise(graph, stop_after_stage="recognise")) == {"gelu": 1}
    with pytest.raises(OptionError, match=r"no stage 'fuse'.*simplify, recognise"):
        optimise(graph, stop_after_stage="fuse")


def test_defaults_become_constants_unless_they_are_fed():
    b = Draw(1)
    x, gain, shift = (
        b.x(3),
        b.optional_input("gain", np.float32([1, 2, 3])),
        b.optional_input("shift", np.array(5, np.float32)),
    )
    graph = b.graph((b.add(b.mul(x, gain), shift), gain))
    fixed = fix_defaults(graph, fed={"shift"})
    assert [value.name for value in fixed.inputs] == ["x1", "shift"]
    assert not fixed.defaults
    assert len(graph.defaults) == 2
    total, gains = interpret(fixed, [b.arrays[0], np.array(7, np.float32)], {})
    assert_same(total, b.arrays[0] * np.float32([1, 2, 3]) + 7)
    assert_same(gains, np.float32([1, 2, 3]))
    assert fix_defaults(graph).inputs == graph.inputs
