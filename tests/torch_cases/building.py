"""What a case is, and the three ways to declare one."""

from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial, wraps
from unittest import mock

import numpy as np
import torch
from torch import nn
from torch.utils._pytree import tree_leaves, tree_map

import netfold as nf
from netfold.importers.torch.converters import CONVERTERS
from netfold.ir import Graph

# A letter in a shape is an axis that may be free.
SIZES = {"n": 2, "d": 6, "h": 9, "w": 12, "t": 7, "s": 5}
OTHER_SIZES = {"n": 3, "d": 7, "h": 14, "w": 10, "t": 10, "s": 8}


@dataclass(frozen=True)
class Draw:
    """A seeded tensor: an input of the case, or if `stored`, a weight."""

    shape: tuple
    fill: Callable
    stored: bool = False

    def tensor(self, random, sizes):
        shape = tuple(sizes.get(size, size) for size in self.shape)
        return torch.from_numpy(np.array(self.fill(random, shape)))


def floats(*shape, scale=1.0, dtype=np.float32):
    return Draw(shape, lambda random, shape: np.array(random.normal(0, scale, shape), dtype))


def between(low, high, *shape):
    return Draw(shape, lambda random, shape: np.array(random.uniform(low, high, shape), np.float32))


def integers(low, high, *shape, dtype=np.int64):
    return Draw(shape, lambda random, shape: random.integers(low, high, shape, dtype))


def flags(*shape):
    return Draw(shape, lambda random, shape: random.random(shape) < 0.6)


def exactly(values, dtype=np.float32):
    return Draw(np.shape(values), lambda random, shape: np.array(values, dtype))


def stored(draw):
    return Draw(draw.shape, draw.fill, stored=True)


def weight(*shape):
    return stored(floats(*shape, scale=0.5))


ROWS, TOKENS = floats(1, 10), floats(1, "t", 8)
SIGNAL, IMAGE, VOLUME = floats(1, 4, "w"), floats(1, 4, "h", "w"), floats(1, 4, "d", "h", "w")
IMAGES = floats("n", 4, "h", "w")


@dataclass(frozen=True)
class Prepared:
    graph: Graph
    feeds: dict
    expected: list  # an array for each output of the graph, in order
    converters: set  # those that the import called


@dataclass(frozen=True)
class Case:
    build: Callable  # gives the module, which takes the inputs in order and returns a tuple of tensors
    draws: tuple

    @property
    def free_axes(self):
        """For each input, a dict from axis to letter."""
        return tuple({axis: size for axis, size in enumerate(draw.shape) if size in SIZES} for draw in self.draws)

    def module(self):
        with torch.random.fork_rng():
            torch.manual_seed(0)
            module = self.build()
            _unsettle(module)
        return module.eval()

    def inputs(self, sizes=SIZES):
        random = np.random.default_rng(1)
        return tuple(draw.tensor(random, sizes) for draw in self.draws)

    def prepare(self, free=False):
        module = self.module()
        marks = tuple(dict.fromkeys(axes, torch.export.Dim.DYNAMIC) for axes in self.free_axes)
        with _recording() as converters:
            graph = nf.load(module, example_inputs=self.inputs(), dynamic_shapes=(marks,) if free else None)
        inputs = self.inputs(OTHER_SIZES if free else SIZES)
        feeds = {value.name: tensor.numpy().copy() for value, tensor in zip(graph.inputs, inputs, strict=True)}
        with torch.no_grad():
            return Prepared(graph, feeds, [output.detach().numpy() for output in module(*inputs)], converters)


@contextmanager
def _recording():
    called = set()

    def recorded(convert):
        @wraps(convert)
        def record(*arguments, **keywords):
            called.add(convert)
            return convert(*arguments, **keywords)

        return record

    with mock.patch.dict(CONVERTERS, {name: recorded(convert) for name, convert in CONVERTERS.items()}):
        yield called


def _unsettle(module):
    """Gains of one, shifts of zero and fresh statistics would hide a mistake."""
    with torch.no_grad():
        for name, tensor in module.state_dict(keep_vars=True).items():
            if name.endswith("running_var"):
                tensor.uniform_(0.5, 2)
            elif tensor.is_floating_point() and "stored" not in name and tensor.unique().numel() == 1:
                tensor.add_(torch.randn_like(tensor) * 0.3)


class Call(nn.Module):
    """Calls `function` on arguments in which each `Draw` stands for the next input, or for a weight."""

    def __init__(self, function, arguments, keywords):
        super().__init__()
        self.function, self.template = function, (arguments, keywords)
        random = np.random.default_rng(2)
        for index, draw in enumerate(draw for draw in _draws(self.template) if draw.stored):
            self.register_buffer(f"stored{index}", draw.tensor(random, SIZES))

    def forward(self, *inputs):
        supplies = iter(inputs), self.buffers(recurse=False)
        arguments, keywords = tree_map(
            lambda item: next(supplies[item.stored]) if isinstance(item, Draw) else item, self.template
        )
        return tuple(leaf for leaf in tree_leaves(self.function(*arguments, **keywords)) if leaf is not None)


def _draws(template):
    return [item for item in tree_leaves(template) if isinstance(item, Draw)]


def calling(make, *arguments, **keywords):
    """The case that calls what `make` gives."""
    inputs = tuple(draw for draw in _draws((arguments, keywords)) if not draw.stored)
    return Case(lambda: Call(make(), arguments, keywords), inputs)


CASES = {}


def _add(name, case):
    assert name not in CASES, name
    CASES[name] = case


def layer(name, inputs, *arguments, call=None, **keywords):
    """A `torch.nn` class with its constructor's arguments. `call` holds the keywords of its forward."""
    make = partial(getattr(nn, name.partition("-")[0]), *arguments, **keywords)
    _add(f"nn.{name}", calling(make, *(inputs if isinstance(inputs, list) else [inputs]), **(call or {})))


def functional(name, *arguments, **keywords):
    _add(f"F.{name}", calling(lambda: getattr(nn.functional, name.partition("-")[0]), *arguments, **keywords))


def expression(name, function, *arguments):
    _add(f"torch.{name}", calling(lambda: function, *arguments))


def assert_matches(outputs, expected, tolerance=1e-4):
    """Floats within `tolerance` of the largest finite value, and all else exactly."""
    for index, (found, wanted) in enumerate(zip(outputs, expected, strict=True)):
        where = f"output {index}"
        assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape), where
        if wanted.dtype.kind == "f":
            largest = float(np.abs(wanted[np.isfinite(wanted)]).max(initial=0))
            np.testing.assert_allclose(found, wanted, rtol=0, atol=tolerance * largest, err_msg=where)
        else:
            np.testing.assert_array_equal(found, wanted, err_msg=where)
