"""What a case is, and how it becomes a GraphDef and TensorFlow's own results."""

from dataclasses import dataclass

import numpy as np
import tensorflow as tf

raw = tf.raw_ops
_AS_WRITTEN = tf.compat.v1.ConfigProto(inter_op_parallelism_threads=1, intra_op_parallelism_threads=1)
_AS_WRITTEN.graph_options.rewrite_options.disable_meta_optimizer = True


@dataclass(frozen=True)
class Input:
    """`free` lists the axes whose sizes the graph may leave open."""

    array: np.ndarray
    free: tuple = ()


def floats(*shape, low=-2.0, high=2.0, free=(0,), seed=0, dtype=np.float32):
    return Input(np.random.default_rng([seed, *shape]).uniform(low, high, shape).astype(dtype), free)


def integers(*shape, low=-9, high=10, free=(0,), seed=0, dtype=np.int32):
    return Input(np.random.default_rng([seed, *shape]).integers(low, high, shape).astype(dtype), free)


def bools(*shape, free=(0,), seed=0):
    return integers(*shape, low=0, high=2, free=free, seed=seed, dtype=bool)


def given(elements, dtype=np.float32, free=()):
    return Input(np.array(elements, dtype), free)


def image(*shape, **options):
    """Free on all axes but the last."""
    return floats(*shape, free=tuple(range(len(shape) - 1)), **options)


def weights(*shape, **options):
    return floats(*shape, **options).array


class Case:
    """`function` gives tensors, in any nesting. `twin` computes the same where TensorFlow's CPU kernels cannot."""

    def __init__(self, function, *inputs, twin=None):
        self.function, self.inputs, self.twin = function, inputs, twin or function
        self.feeds = {f"input_{place}": item.array for place, item in enumerate(inputs)}

    def _graph(self, function, free):
        with tf.Graph().as_default() as graph:
            operands = []
            for name, item in zip(self.feeds, self.inputs):
                shape = [None if free and axis in item.free else size for axis, size in enumerate(item.array.shape)]
                operands.append(tf.compat.v1.placeholder(item.array.dtype, shape, name))
            results = tf.nest.flatten(function(*operands))
            return graph, [tf.identity(result, f"output_{place}").op.name for place, result in enumerate(results)]

    def graph_def(self, free=False):
        """With the names of its outputs. One with fixed sizes is stripped of the attributes that have their default."""
        graph, outputs = self._graph(self.function, free)
        with graph.as_default():
            return tf.compat.v1.train.export_meta_graph(strip_default_attrs=not free).graph_def, outputs

    def expected(self):
        graph, outputs = self._graph(self.twin, free=False)
        with tf.compat.v1.Session(graph=graph, config=_AS_WRITTEN) as session:
            feeds = {f"{name}:0": array for name, array in self.feeds.items()}
            return [np.asarray(result) for result in session.run([f"{name}:0" for name in outputs], feeds)]


def as_of(version):
    """Makes the graph that is being built an old one, which may hold ops that TensorFlow has since retired."""
    tf.graph_util.import_graph_def(tf.compat.v1.GraphDef(versions={"producer": version}))


def each(names, *roles, **attributes):
    """A function that applies each of these ops to its operands, which they know as `roles`."""
    return lambda *operands: [getattr(raw, name)(**dict(zip(roles, operands)), **attributes) for name in names.split()]
