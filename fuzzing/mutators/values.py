"""Telling numbers, and changes to bytes and lists that know no format."""

from __future__ import annotations

import struct
from random import Random
from typing import Any

_EDGES = (127, 128, 255, 256, 65536, 10**6, 2**31 - 1, -(2**31), 2**32, 2**40, 2**63 - 1, -(2**63), 2**64)
REALS = (0.0, -0.0, -1.0, 0.5, 2.5, 1e-30, 1e30, -1e30, float("inf"), -float("inf"), float("nan"))


def integer(old: int, random: Random) -> int:
    near = (0, 0, 1, -1, 2, 3, old + 1, old - 1, -old, 2 * old, random.randrange(-8, 24))
    return random.choice(_EDGES if random.random() < 0.2 else near)


def flip_bytes(data: bytes, random: Random) -> bytes:
    start = random.randrange(len(data) + 1)
    if random.random() < 0.1:
        return data[:start]
    new = random.choice((random.randbytes(1), (integer(0, random) % 2**32).to_bytes(4, "little")))
    return data[:start] + new + data[start + len(new) :]


def resize(items: Any, random: Random) -> None:
    """Drops, repeats or moves an item of a list."""
    if not len(items):
        return
    place, choice = random.randrange(len(items)), random.random()
    if choice < 0.6:
        items.insert(random.randrange(len(items) + 1), items[place])
    if choice > 0.9:
        del items[:]
    elif choice > 0.45:
        del items[place]


def change_elements(data: bytes, random: Random) -> bytes:
    """Most constants that decide anything are 32-bit numbers."""
    if len(data) < 4:
        return flip_bytes(data, random)
    start = 4 * random.randrange(len(data) // 4)
    new = (integer(struct.unpack_from("<i", data, start)[0], random) % 2**32).to_bytes(4, "little")
    return (
        data[:start] + (struct.pack("<f", random.choice(REALS)) if random.random() < 0.2 else new) + data[start + 4 :]
    )


def number(old: Any, random: Random) -> Any:
    if isinstance(old, bool):
        return not old
    return random.choice(REALS) if isinstance(old, float) else integer(old, random)
