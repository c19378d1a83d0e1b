"""A batch of large samples runs one sample at a time, but only where samples never meet."""

import numpy as np
import pytest

import netfold as nf
from netfold import ops
from netfold.ir import symbol
from netfold.verification.comparison import compare_outputs

N = symbol("n")
APART = {
    "norm": lambda b, x: b.emit(ops.LayerNorm((1,), 1e-5), x),
    "moved": lambda b, x: b.transpose(b.reduce("max", b.transpose(x, (1, 0, 2)), [0]), (1, 0, 2)),
    "heads": lambda b, x: b.reduce("sum", b.reshape(x, (N, 100, 8, 700)), [1]),
    "joined": lambda b, x: b.concat([x, b.full((N, 1, 700), 2, x.dtype)], 1),
}
MEETING = {
    "softmax": lambda b, x: b.emit(ops.Softmax((0,)), x),
    "first": lambda b, x: b.sub(x, b.slice_axis(x, 0, 0, 1)),
    "reversed": lambda b, x: b.slice_axis(x, 0, N - 1, N, -1),
    "counted": lambda b, x: b.mul(x, N),
    "numbered": lambda b, x: b.add(x, b.reshape(b.cast(b.iota(N), x.dtype), (N, 1, 1))),
    "dealt": lambda b, x: b.transpose(b.reshape(x, (800, N, 700)), (1, 0, 2)),
    "picked": lambda b, x: b.gather(x, b.full((N,), 0, np.dtype(np.int64)), 0),
    "padded": lambda b, x: b.pad(x, [(1, -1), (0, 0), (0, 0)]),
    "batch last": lambda b, x: b.transpose(x, (1, 2, 0)),
}


@pytest.mark.parametrize("name", APART | MEETING)
def test_samples_run_alone_only_where_they_never_meet(name):
    b, random = ops.GraphBuilder(), np.random.default_rng(0)
    x, gain = b.input("x", np.float32, (N, 800, 700)), b.input("gain", np.float32, (700,))
    large = b.pointwise("tanh", b.mul(x, gain))  # it has two readers, so it lies in the arena
    graph = b.finish({"y": (APART | MEETING)[name](b, large), "peak": b.reduce("max", large, [2]), "gain": gain})
    feeds = {"x": random.standard_normal((3, 800, 700), np.float32), "gain": random.standard_normal(700, np.float32)}
    program = nf.compile(graph, threads=2)
    assert all(part.ok for part in compare_outputs(program.run(feeds), nf.compile(graph, "ref").run(feeds)))
    single, batch = program.describe({**feeds, "x": feeds["x"][:1]}), program.describe(feeds)
    alone = name in APART and single.arena_bytes > 2**21
    assert alone or name in ("joined", *MEETING)
    assert len(batch.steps) == len(single.steps) * (3 if alone else 1)
