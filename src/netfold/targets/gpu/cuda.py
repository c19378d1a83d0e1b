"""A GPU through `torch.cuda`, which is also how PyTorch for ROCm reaches AMD's."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import torch
import triton

from netfold.errors import InputError, UnsupportedError
from netfold.ir import Array, Value
from netfold.runtime.conversion import as_array
from netfold.system.collector import collector_paused
from netfold.targets.gpu.device import Device, Feed, Launcher, Memory, Resident, Work
from netfold.targets.gpu.hardware import Hardware
from netfold.targets.gpu.kernels.code import Source
from netfold.targets.gpu.module import VECTOR_BYTES

Loader = Callable[[Sequence[Source], Hardware], list[Launcher | Exception]]
_DLPACK_HOST = (1, 3, 11)  # plain memory, and that pinned by CUDA and by ROCm


class TorchDevice(Device):
    """All programs on a device share one stream and take turns on it, so that none launches into another's capture."""

    def __init__(self, cuda: Any, place: Any, is_amd: bool, loader: Loader) -> None:
        """`cuda` is `torch.cuda`, and `place` a `torch.device`."""
        properties = cuda.get_device_properties(place)
        self.name, self.hardware = properties.name, Hardware.of(properties, is_amd)
        self.identity = (self.name, self.hardware, triton.__version__)
        self._cuda, self._place, self._loader = cuda, place, loader
        self._stream, self._lock = cuda.Stream(place), threading.RLock()

    def take(self, feed: Any, value: Value) -> Feed:
        """Whatever this queues is on the caller's stream, for which the run then waits."""
        if isinstance(feed, np.ndarray) or not hasattr(feed, "__dlpack__"):
            return as_array(feed, value)
        try:
            if not isinstance(feed, torch.Tensor) and feed.__dlpack_device__()[0] in _DLPACK_HOST:
                return as_array(feed, value)
            # DLPack makes the current stream wait for the producer's.
            tensor = feed.detach() if isinstance(feed, torch.Tensor) else torch.from_dlpack(feed)
            if tensor.device.type != self._place.type or str(tensor.dtype) != f"torch.{value.dtype.name}":
                return as_array(_downloaded(tensor), value)  # the host sees that a conversion spoils no value
            tensor = tensor.to(self._place).resolve_neg().contiguous()
            tensor = tensor.clone() if tensor.data_ptr() % VECTOR_BYTES else tensor
            return Resident(tensor.data_ptr(), tuple(tensor.shape), tensor)
        except (BufferError, RuntimeError, TypeError, ValueError) as error:
            reason = f"this {type(feed).__name__} cannot be read: {error}"
            raise InputError(f"input {value.name!r} must be {value.type}, but {reason}") from None

    def on_host(self, feed: Feed) -> Array:
        if not isinstance(feed, Resident):
            return feed
        return _downloaded(feed.tensor).astype(str(feed.tensor.dtype).removeprefix("torch."), copy=False)

    @contextmanager
    def exclusive(self, after_caller: bool = False) -> Iterator[None]:
        with self._lock:
            if after_caller:
                self._stream.wait_stream(self._cuda.current_stream(self._place))
            with self._cuda.device(self._place), self._cuda.stream(self._stream):
                yield

    def load(self, sources: Sequence[Source]) -> list[Launcher | Exception]:
        return self._loader(sources, self.hardware)

    def allocate(self, count: int) -> Memory:
        try:
            with torch.inference_mode(False):  # or it could not be written outside that mode
                cells = torch.empty(count, dtype=torch.uint8, device=self._place)
        except torch.OutOfMemoryError:
            raise UnsupportedError(f"{self.name} lacks the {count:,} bytes that these sizes need") from None
        return Memory(cells.data_ptr(), cells)

    def staging(self, count: int) -> Array:
        pinned: Array = torch.empty(
            count, dtype=torch.uint8, device="cpu", pin_memory=self._place.type != "cpu"
        ).numpy()
        return pinned

    def copy(self, target: Any, source: Any) -> None:
        target, source = (torch.from_numpy(each) if isinstance(each, np.ndarray) else each for each in (target, source))
        target.copy_(source, non_blocking=True)

    def wait(self) -> None:
        self._stream.synchronize()

    @collector_paused()  # freeing an old graph would spoil the capture
    def capture(self, work: Work) -> Work:
        graph = self._cuda.CUDAGraph()
        graph.capture_begin(capture_error_mode="thread_local")
        try:
            work()
        except BaseException:
            with suppress(RuntimeError):
                graph.capture_end()
            raise
        graph.capture_end()
        replay: Work = graph.replay
        return replay

    def seconds(self, work: Work) -> float:
        start, end = (self._cuda.Event(enable_timing=True) for _ in range(2))
        start.record(self._stream)
        work()
        end.record(self._stream)
        end.synchronize()
        return float(start.elapsed_time(end)) / 1000


def _downloaded(tensor: Any) -> Array:
    """NumPy has no bfloat16 of its own, and float32 holds every one."""
    array: Array = (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).cpu().resolve_neg().numpy()
    return array
