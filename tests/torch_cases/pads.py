"""Random cases of `F.pad`, over rank, mode, sign and value."""

from dataclasses import dataclass

import numpy as np
import torch.nn.functional as F

from tests.torch_cases.building import calling, floats

MODES = ("constant", "reflect", "replicate", "circular")
SIGNS = ("growing", "cropping", "mixed")
_VALUES = (None, 0.0, 1.5, -3.0, -np.inf)


@dataclass(frozen=True)
class DrawnPad:
    shape: tuple
    amounts: tuple  # as `F.pad` takes them: the last axis first
    mode: str
    value: float | None

    @property
    def case(self):
        return calling(lambda: F.pad, floats(*self.shape), self.amounts, self.mode, self.value)


def drawn_pad(seed):
    """A pad that PyTorch accepts, with a result that is not empty. Any 12 seeds in a row give each mode each sign."""
    random = np.random.default_rng(seed)
    mode, signs = MODES[seed % len(MODES)], SIGNS[seed % len(SIGNS)]
    if mode == "constant":
        rank = random.integers(1, 6)
        count = random.integers(1, rank + 1)
    else:
        count = random.integers(1, 4)
        rank = count + random.integers(1, 3)
    shape = [int(size) for size in random.integers(2, 7, rank)]
    if rank > 1 and random.random() < 0.7:
        shape[0] = 1
    while True:
        pairs = [_pair(random, size, mode, signs) for size in shape[::-1][:count]]
        amounts = tuple(amount for pair in pairs for amount in pair)
        if (max(amounts) > 0, min(amounts) < 0) == (signs != "cropping", signs != "growing"):
            value = _VALUES[random.integers(len(_VALUES))] if mode == "constant" else None
            return DrawnPad(tuple(shape), amounts, mode, value)


def _pair(random, size, mode, signs):
    most = 0 if signs == "cropping" else size - 1 if mode == "reflect" else size + 1
    while True:
        pair = [int(amount) for amount in random.integers(0 if signs == "growing" else -size - 1, most + 1, 2)]
        kept = size + sum(min(amount, 0) for amount in pair)
        fits = {"constant": kept >= 0, "circular": max(pair) <= kept}.get(mode, True)
        if fits and size + sum(pair) > 0:
            return pair
