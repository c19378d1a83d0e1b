import numpy as np
import pytest

from netfold import ops
from netfold.errors import GraphError
from netfold.ir import symbol

n, m = symbol("n"), symbol("m")
PLAIN = ((1,), (1,), ((0, 0),))


def typed(*shape, dtype=np.float32):
    return dtype, shape


def emit(op):
    return lambda b, *operands: b.emit(op, *operands)


def build(how, operands):
    b = ops.GraphBuilder()
    return b.finish({"y": how(b, *(b.input(str(index), *type) for index, type in enumerate(operands)))})


REFUSED = [
    ("no such function", emit(ops.Pointwise("frobnicate")), typed(2)),
    ("takes 2 operands", emit(ops.Pointwise("add")), typed(2)),
    ("same type and shape", emit(ops.Pointwise("add")), typed(2), typed(2, dtype=np.float64)),
    ("not defined for int32", emit(ops.Pointwise("exp")), typed(2, dtype=np.int32)),
    ("not defined for float32", emit(ops.Pointwise("xor")), typed(2), typed(2)),
    ("condition must be bool", emit(ops.Pointwise("select")), typed(2), typed(2), typed(2)),
    (r"\[2\] and \[3\] do not broadcast", ops.GraphBuilder.add, typed(2), typed(3)),
    ("no such activation", emit(ops.Activation("frobnicate")), typed(2)),
    ("takes 2 parameters", emit(ops.Activation("clip", (0.0,))), typed(2)),
    ("not defined for int8", emit(ops.Activation("gelu")), typed(2, dtype=np.int8)),
    ("same numeric type and shape", emit(ops.PRelu()), typed(2), typed(1)),
    ("must keep the number of elements", emit(ops.Reshape((5,))), typed(2, 3)),
    ("cannot be negative", emit(ops.Reshape((-2, -3))), typed(2, 3)),
    ("no permutation", emit(ops.Transpose((0, 0))), typed(2, 3)),
    ("does not broadcast", emit(ops.Broadcast((4, 3))), typed(2, 3)),
    ("another rank", emit(ops.Assume((6,))), typed(2, 3)),
    ("stay inside", emit(ops.Slice((1,), (3,), (2,))), typed(5)),
    ("stay inside", emit(ops.Slice((1,), (3,), (-1,))), typed(5)),
    ("step cannot be 0", emit(ops.Slice((0,), (1,), (0,))), typed(5)),
    ("differ only along axis 0", emit(ops.Concat(0)), typed(2, 3), typed(2, 4)),
    ("differ in rank", lambda b, *parts: b.concat(parts, 0), typed(2, 3), typed(2)),
    ("needs an operand", lambda b: b.concat([], 0)),
    ("crop more than there is", emit(ops.Pad(((-2, -2),))), typed(3)),
    ("needs an element to repeat", emit(ops.Pad(((-3, 1),), "edge")), typed(3)),
    ("is unknown", emit(ops.Pad(((1, 1),), "mirror")), typed(3)),
    ("indices must be integers", emit(ops.Gather(0)), typed(3), typed(2)),
    ("axis 2 is out of range for rank 2", lambda b, x: b.reduce("sum", x, [2]), typed(2, 3)),
    ("distinct, ascending", emit(ops.Reduce("sum", (1, 0))), typed(2, 3)),
    ("not defined for bool", emit(ops.Reduce("sum", (0,))), typed(2, dtype=bool)),
    ("not defined for int32", emit(ops.Softmax((0,))), typed(2, dtype=np.int32)),
    ("must have size 1", lambda b, x: b.squeeze(x, [0]), typed(2, 1)),
    ("repeat", lambda b, x: b.unsqueeze(x, [0, -3]), typed(2)),
    ("inner sizes", ops.GraphBuilder.matmul, typed(2, 3), typed(4, 5)),
    ("cannot take a scalar", ops.GraphBuilder.matmul, typed(), typed(4, 5)),
    ("batch axes differ", emit(ops.MatMul()), typed(2, 3, 4), typed(3, 4, 5)),
    ("channels do not fit", emit(ops.Conv(*PLAIN)), typed(1, 3, 5), typed(2, 4, 3)),
    ("groups must divide", emit(ops.Conv(*PLAIN, groups=2)), typed(1, 4, 5), typed(3, 2, 3)),
    ("window must fit", emit(ops.Conv(*PLAIN)), typed(1, 3, 2), typed(2, 3, 3)),
    ("for each spatial axis", emit(ops.Conv(*PLAIN)), typed(1, 3, 5, 5), typed(2, 3, 3, 3)),
    ("weights must be fixed", emit(ops.Conv(*PLAIN)), typed(1, 3, 5), typed(2, 3, n)),
    ("must be positive", emit(ops.Conv((0,), (1,), ((0, 0),))), typed(1, 3, 5), typed(2, 3, 3)),
    ("channels of the input and the weights", emit(ops.ConvTranspose(*PLAIN)), typed(1, 3, 5), typed(2, 3, 3)),
    ("only padding can be counted", emit(ops.Pool(*PLAIN, "average", (2,), ((1, 0),))), typed(1, 3, 5)),
    ("not defined", emit(ops.Pool(*PLAIN, "average", (2,), ((0, 0),))), typed(1, 3, 5, dtype=np.int8)),
    ("cannot be negative", emit(ops.Iota(-1))),
    ("do not fill", emit(ops.Sizes((n,), (2,)))),
]


@pytest.mark.parametrize("row", REFUSED, ids=lambda row: row[0])
def test_operands_that_do_not_fit_are_refused(row):
    message, how, *operands = row
    with pytest.raises(GraphError, match=message):
        build(how, operands)


SYMBOLIC = [
    ((n, 3), [], ops.GraphBuilder.add, typed(n, 1), typed(3)),
    ((m,), ["n == m"], ops.GraphBuilder.add, typed(n), typed(m)),
    ((4,), ["n == 4"], ops.GraphBuilder.add, typed(n), typed(4)),
    ((n + m, 2), [], lambda b, *parts: b.concat(parts, 0), typed(n, 2), typed(m, 2)),
    ((n, 5), ["m == 3"], ops.GraphBuilder.matmul, typed(n, m), typed(3, 5)),
    ((2 * n, 3), [], emit(ops.Reshape((2 * n, 3))), typed(n, 6)),
    ((1, 2, (n + 1) // 2), ["3 <= n + 2"], emit(ops.Conv((2,), (1,), ((1, 1),))), typed(1, 3, n), typed(2, 3, 3)),
    ((1, 2, 2 * n), ["1 <= n"], emit(ops.ConvTranspose((2,), (1,), ((0, 0),))), typed(1, 3, n), typed(3, 2, 2)),
    ((4, m, 2), [], emit(ops.Gather(1)), typed(4, n), typed(m, 2, dtype=np.int64)),
]


@pytest.mark.parametrize("row", SYMBOLIC, ids=lambda row: str(row[0]))
def test_symbolic_shapes_and_their_guards(row):
    shape, guards, how, *operands = row
    graph = build(how, operands)
    assert (graph.outputs[0].shape, list(map(str, graph.guards))) == (shape, guards)


def test_flops_count_multiplies_and_adds():
    assert build(ops.GraphBuilder.matmul, [typed(n, 3), typed(3, 5)]).nodes[0].flops == 30 * n
    assert build(emit(ops.Conv(*PLAIN, groups=2)), [typed(1, 4, 7), typed(6, 2, 3)]).nodes[0].flops == 2 * 30 * 6
    assert build(emit(ops.ConvTranspose(*PLAIN)), [typed(1, 4, 7), typed(4, 2, 3)]).nodes[0].flops == 2 * 28 * 6
