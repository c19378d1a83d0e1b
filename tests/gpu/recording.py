"""A stand-in for `torch.cuda` that keeps its rules and records what it is asked. The kernels are interpreted."""

from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import torch

from netfold.targets.gpu.cuda import TorchDevice
from netfold.targets.gpu.interpreter import interpreted


class RecordingCuda:
    """A graph replays the arguments that it captured. A kernel takes the seconds that `cost` gives its source."""

    def __init__(self, name="Stand-in", cost=lambda source: 1, fits=lambda source: True):
        self.name, self.cost, self.fits = name, cost, fits
        self.log, self.loaded, self.clock, self.capturing, self.current = [], [], 0, None, "caller"
        self.as_device = TorchDevice(self, torch.device("cpu"), False, self._load)

    def get_device_properties(self, place):
        limits = {"multi_processor_count": 2, "shared_memory_per_block_optin": 227 << 10}
        return SimpleNamespace(name=self.name, major=9, minor=0, **limits)

    def Stream(self, place):
        return SimpleNamespace(
            synchronize=lambda: self.log.append("wait"), wait_stream=lambda other: self.log.append(f"after {other}")
        )

    def current_stream(self, place):
        return self.current

    def device(self, place):
        return nullcontext()

    @contextmanager
    def stream(self, stream):
        self.current = "own"
        try:
            yield
        finally:
            self.current = "caller"

    def CUDAGraph(self):
        launches = []

        def begin(capture_error_mode):
            assert (self.current, self.capturing) == ("own", None)
            self.capturing = launches
            self.log.append("capture")

        def replay():
            self.log.append("replay")
            for launch in launches:
                self._execute(*launch)

        return SimpleNamespace(capture_begin=begin, capture_end=lambda: setattr(self, "capturing", None), replay=replay)

    def Event(self, enable_timing):
        event = SimpleNamespace(synchronize=lambda: None, elapsed_time=lambda end: end.time - event.time)
        event.record = lambda stream: setattr(event, "time", self.clock)
        return event

    def _execute(self, source, programs, arguments):
        self.clock, self.last = self.clock + self.cost(source), source
        interpreted(source)(programs, arguments)

    def _load(self, sources, hardware):
        assert self.capturing is None
        self.loaded += sources
        return [self._launcher(each) if self.fits(each) else MemoryError("out of shared memory") for each in sources]

    def _launcher(self, source):
        def launch(programs, arguments):
            assert self.current == "own"
            assert programs > 0
            if self.capturing is None:
                self.log.append("launch")
                self._execute(source, programs, arguments)
            else:
                self.capturing.append((source, programs, tuple(arguments)))

        return launch
