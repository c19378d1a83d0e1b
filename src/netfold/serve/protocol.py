"""The messages of Frigate's remote detector."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from typing import Any

import numpy as np

from netfold.detection.boxes import MOST_DETECTIONS, Detection
from netfold.detection.decoders import family_named
from netfold.errors import InputError, OptionError

MOST_FRAME_BYTES = 64 << 20
_MOST_HEADER_BYTES = 1 << 20
_ELEMENT_TYPES = ("uint8", "int8", "float16", "float32", "float64")

NOTHING_SEEN = bytes(MOST_DETECTIONS * 6 * 4)


@dataclass(frozen=True)
class Ask:
    name: str


@dataclass(frozen=True)
class Upload:
    name: str
    content: memoryview


@dataclass(frozen=True)
class Frame:
    shape: tuple[int, ...]
    dtype: str
    model_type: str


@dataclass(frozen=True)
class Detect:
    frame: Frame
    pixels: memoryview


@dataclass(frozen=True)
class Malformed:
    """`reply` is a refusal in the form that the sender seems to expect."""

    reason: str
    reply: bytes


Request = Ask | Upload | Detect | Malformed


def ask_reply(available: bool, loaded: bool) -> bytes:
    return json.dumps({"model_available": available, "model_loaded": loaded}).encode()


def upload_reply(accepted: bool) -> bytes:
    return json.dumps({"model_saved": accepted, "model_loaded": accepted}).encode()


def detect_reply(detections: Sequence[Detection]) -> bytes:
    return np.array([astuple(found) for found in detections], "<f4").tobytes().ljust(len(NOTHING_SEEN), b"\0")


def refusal(request: Request) -> bytes:
    if isinstance(request, Malformed):
        return request.reply
    if isinstance(request, Detect):
        return NOTHING_SEEN
    return ask_reply(False, False) if isinstance(request, Ask) else upload_reply(False)


def parse(parts: Sequence[memoryview]) -> Request:
    reply = NOTHING_SEEN
    try:
        header = _header(parts)
        if header.get("model_request"):
            reply = ask_reply(False, False)
            return Ask(_name(header))
        if header.get("model_data"):
            reply = upload_reply(False)
            return Upload(_name(header), _payload(parts))
        return Detect(_frame(header, len(_payload(parts))), parts[1])
    except (InputError, OptionError) as error:
        return Malformed(str(error), reply)


def _header(parts: Sequence[memoryview]) -> dict[str, Any]:
    try:
        header = json.loads(bytes(parts[0])) if parts and len(parts[0]) <= _MOST_HEADER_BYTES else None
    except (ValueError, RecursionError):
        header = None
    if not isinstance(header, dict):
        raise InputError("its header is not a short JSON object")
    return header


def _name(header: dict[str, Any]) -> str:
    name = header.get("model_name")
    if not isinstance(name, str) or not name:
        raise InputError("it has no model_name")
    return name


def _payload(parts: Sequence[memoryview]) -> memoryview:
    if len(parts) != 2:
        raise InputError(f"its header must be followed by one part, not {len(parts) - 1}")
    return parts[1]


def _frame(header: dict[str, Any], length: int) -> Frame:
    shape, dtype, model_type = header.get("shape"), header.get("dtype"), header.get("model_type")
    is_shape = isinstance(shape, list) and len(shape) == 4
    if not is_shape or not all(type(size) is int and 0 < size <= MOST_FRAME_BYTES for size in shape or ()):
        raise InputError("its shape is not four positive sizes")
    if not isinstance(dtype, str) or dtype not in _ELEMENT_TYPES:
        raise InputError(f"its dtype is none of {', '.join(_ELEMENT_TYPES)}")
    frame = Frame(tuple(shape or ()), dtype, family_named(str(model_type)).name)
    if length != math.prod(frame.shape) * np.dtype(dtype).itemsize:
        raise InputError(f"its {length} bytes do not fit {dtype}{shape}")
    if length > MOST_FRAME_BYTES:
        raise InputError(f"its frame is larger than {MOST_FRAME_BYTES >> 20} MB")
    return frame
