"""Shape rules for recurrent layers while PyTorch traces. Its own unroll the sequence, which fixes the length."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch._decomp import decomposition_table

_RECURRENT = ("lstm", "gru", "rnn_tanh", "rnn_relu")


def _shapes_only(
    x: Any,
    state: Any,
    weights: Sequence[Any],
    has_biases: bool,
    layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> tuple[Any, ...]:
    states = state if isinstance(state, list | tuple) else [state]
    batch, length = x.shape[:2] if batch_first else (x.shape[1], x.shape[0])
    sequence = x.new_empty((length, batch, states[0].shape[2] * (1 + bidirectional)))
    return sequence.transpose(0, 1) if batch_first else sequence, *(own.new_empty(own.shape) for own in states)


@contextmanager
def recurrent_layers_whole(declined: Collection[Any] = ()) -> Iterator[None]:
    """The rule computes nothing, so it must not stand in for an op that is to be decomposed."""
    key = torch._C.DispatchKey.CompositeImplicitAutograd
    ops = [getattr(torch.ops.aten, name).input for name in _RECURRENT]
    ops = [op for op in ops if op not in declined]
    places = [place for op in ops for place in ((op.py_kernels, key), (decomposition_table, op))]
    saved = [table[entry] for table, entry in places]

    def install(rules: Sequence[Any]) -> None:
        for (table, entry), rule in zip(places, rules):
            table[entry] = rule
        for op in ops:
            op._dispatch_cache.clear()

    install([_shapes_only] * len(places))
    try:
        yield
    finally:
        install(saved)
