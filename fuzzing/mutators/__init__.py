"""Changes that keep a file well formed, so that they get past checksums, offsets and length fields."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from random import Random

from fuzzing.mutators.fields import mutate_flatbuffer, mutate_graph_def
from fuzzing.mutators.text import mutate_container, mutate_text, sealed
from fuzzing.mutators.values import flip_bytes

__all__ = ["mutate", "mutate_container", "mutate_flatbuffer", "mutate_graph_def", "mutate_text", "sealed"]


def mutate(change: Callable[[bytes, Random], bytes], data: bytes, random: Random) -> bytes:
    """One change, or now and then a few. Where the file is past understanding, bytes flip."""
    changed, left = data, random.choice((1, 1, 1, 2, 3))
    for _ in range(6):
        with contextlib.suppress(Exception):  # a number may not fit its field
            changed = change(changed, random)
            left -= changed != data
        if left <= 0:
            break
    return flip_bytes(data, random) if changed == data else changed
