"""The numbers that a model takes for an image's pixels."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from netfold.errors import InputError
from netfold.ir import Array, dtypes
from netfold.ops.quant_params import QuantParams

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_DEVIATION = (0.229, 0.224, 0.225)
_NEAR = 0.05  # the share of a range by which calibration may miss its ends


@dataclass(frozen=True)
class Scaling:
    """A pixel p from 0 to 1 is fed as (p * white - mean) / deviation, with one number or one for each channel."""

    white: float
    mean: tuple[float, ...] = (0.0,)
    deviation: tuple[float, ...] = (1.0,)

    def apply(self, pixels: Array) -> Array:
        """The channels are the last axis."""
        mean, deviation = np.array(self.mean, np.float32), np.array(self.deviation, np.float32)
        return (pixels * np.float32(self.white) - mean) / deviation

    @property
    def bounds(self) -> tuple[float, float]:
        ends = self.apply(np.array([[0], [1]], np.float32))
        return float(ends.min()), float(ends.max())

    def for_bgr(self) -> Scaling:
        return Scaling(self.white, self.mean[::-1], self.deviation[::-1])

    def __str__(self) -> str:
        story = f"from 0 to {self.white:g}"
        if any(self.mean) or set(self.deviation) != {1}:
            mean, deviation = (",".join(f"{number:g}" for number in part) for part in (self.mean, self.deviation))
            story += f", less the mean {mean}, over the deviation {deviation}"
        return story


IMAGENET = Scaling(1, IMAGENET_MEAN, IMAGENET_DEVIATION)
_USUAL = (
    Scaling(1),
    Scaling(255),
    Scaling(1, (0.5,), (0.5,)),
    IMAGENET,
    Scaling(255, (123.68, 116.779, 103.939)),  # Caffe's
)


def usual_scaling(quantization: QuantParams, channels: int, name: str, bgr: bool = False) -> Scaling | None:
    """The usual one that has the range of a quantized input. Symmetric parameters show only the farther end."""
    low, high = quantization.bounds
    usual = [scaling.for_bgr() if bgr else scaling for scaling in _USUAL if len(scaling.mean) in (1, channels)]
    if quantization.is_symmetric:
        usual = [scaling for scaling in usual if abs(max(map(abs, scaling.bounds)) - high) <= _NEAR * high]
        # -1 to 1 over all the levels leaves the top a little short of 1. Where it reaches 1, so does 0 to 1.
        if len(usual) > 1 and high > 1 - 1e-3:
            raise InputError(
                f"input {name!r} is quantized symmetrically up to {high:.4g}, which fits two kinds of model;"
                " give --white 1 if it takes 0 to 1, or --mean 0.5 --std 0.5 if it takes -1 to 1"
            )
        return usual[-1] if usual else None
    return next((each for each in usual if _distance(each, quantization) <= _NEAR * (high - low)), None)


def quantized_scaling(quantization: QuantParams, channels: int, name: str, bgr: bool = False) -> Scaling:
    """For an integer input."""
    usual = usual_scaling(quantization, channels, name, bgr)
    if usual and (len(usual.mean) > 1 or _distance(usual, quantization) > 1.01 * quantization.scale):
        return usual
    return spanning_scaling(quantization, channels, name)


def spanning_scaling(quantization: QuantParams, channels: int, name: str) -> Scaling:
    """Black is the least integer, and white the greatest."""
    levels = dtypes.highest(quantization.dtype) - dtypes.lowest(quantization.dtype)
    mean = quantization.zeros.ravel().astype(int) - dtypes.lowest(quantization.dtype)
    if len(mean) not in (1, channels):
        raise InputError(f"input {name!r} has {len(mean)} scales, which tell no range; give --white, --mean and --std")
    step = quantization.scale
    return Scaling(levels * step, tuple((mean * step).tolist()), tuple((step / quantization.scales.ravel()).tolist()))


def _distance(scaling: Scaling, quantization: QuantParams) -> float:
    return max(abs(own - other) for own, other in zip(scaling.bounds, quantization.bounds))
