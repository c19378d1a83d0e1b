"""Depth-first execution: a task takes one band of the data through several kernels, so it stays in cache."""

from __future__ import annotations

from dataclasses import dataclass

from netfold.codegen.numbers import Index, minimum
from netfold.ir import Dim, Shape, dims, dtypes
from netfold.targets.cpu.kernels.kernel import Frame, Kernel


@dataclass(frozen=True)
class Local:
    """A pointer into the task's own buffer number `index`. Each band starts `band_bytes` further into the tensor."""

    index: int
    band_bytes: int


@dataclass(frozen=True)
class Stage:
    """`pointers` stands for the kernel's own: each is one of the pipeline's, or a local one.

    A band takes the next `band_tasks` of the kernel's tasks. With None it takes all, and the kernel sees one band.
    """

    kernel: Kernel
    pointers: tuple[int | Local, ...]
    band_tasks: int | None


@dataclass(frozen=True)
class Pipeline(Kernel):
    bands: Dim
    stages: tuple[Stage, ...]
    local_bytes: tuple[int, ...]

    @property
    def tasks(self) -> Shape:
        return (self.bands,)

    @property
    def work(self) -> Dim:
        return sum(stage.kernel.work * (1 if stage.band_tasks else self.bands) for stage in self.stages)

    def generate(self, frame: Frame) -> None:
        buffers = [frame.stack(dtypes.UINT8, size) for size in self.local_bytes]
        with frame.each_task(self.tasks) as (band,):
            for stage in self.stages:
                addresses = [
                    (buffers[item.index] + band * -item.band_bytes).address
                    if isinstance(item, Local)
                    else frame.addresses[item]
                    for item in stage.pointers
                ]
                first: Index = 0
                stop = frame.size(dims.product(stage.kernel.tasks))
                if stage.band_tasks:
                    first = band * stage.band_tasks
                    stop = minimum(first + stage.band_tasks, stop)
                with frame.inner_call(addresses, first, stop):
                    stage.kernel.generate(frame)
