"""Exporting a graph and running it in the real ncnn. A test module first calls `pytest.importorskip("ncnn")`."""

import numpy as np

import netfold as nf
from netfold.exporters import ExportOptions
from netfold.exporters.ncnn import write
from netfold.ir import dims
from netfold.ops import GraphBuilder
from netfold.verification.runners.ncnn import load


def graph_of(build, *shapes, dtype=np.float32):
    """`build(b, *inputs)` gives a value or several. A size may be a symbol's name."""
    b = GraphBuilder()
    sized = ([dims.symbol(size, 1) if isinstance(size, str) else size for size in shape] for shape in shapes)
    results = build(b, *(b.input(f"x{index}", dtype, shape) for index, shape in enumerate(sized)))
    results = results if isinstance(results, tuple | list) else [results]
    return b.finish({f"y{index}": value for index, value in enumerate(results)})


def random(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def feeds_for(graph, **sizes):
    shapes = {value.name: [dims.evaluate(size, sizes) for size in value.shape] for value in graph.inputs}
    return {name: random(*shape, seed=seed) for seed, (name, shape) in enumerate(shapes.items())}


def exported(graph, folder, fp16=False):
    """What was written, and a function that runs it."""
    written = write(graph, folder / "model.param", ExportOptions(fp16=fp16))
    return written, load(folder / "model.param", written.ports)


def check(graph, folder, feeds=None, tolerance=1e-4, **sizes):
    """Holds the file to `ref`, and gives the counts of its layers other than Input."""
    feeds = feeds_for(graph, **sizes) if feeds is None else feeds
    written, run = exported(graph, folder)
    found, expected = run(feeds), nf.compile(graph, "ref").run(feeds)
    assert list(found) == list(expected)
    for name, array in expected.items():
        assert (found[name].shape, found[name].dtype) == (array.shape, array.dtype), name
        np.testing.assert_allclose(found[name], array, tolerance, tolerance, err_msg=name)
    return {kind: count for kind, count in written.ops.items() if kind != "Input"}


def drawn_shape(draw, rank, sizes=(1, 2, 3, 4, 5, 8, 16)):
    """Multiples of 4 are among the sizes, since ncnn packs those."""
    return tuple(int(size) for size in draw.choice(sizes if rank < 5 else sizes[:5], rank))


def freed(draw, shape):
    """The shape with about half of its sizes as symbols, and their values."""
    names = [f"s{axis}" if draw.random() < 0.5 else size for axis, size in enumerate(shape)]
    return names, {name: size for name, size in zip(names, shape) if isinstance(name, str)}
