"""A batch on Ray Data. Inputs and results travel through Ray, so the workers need no shared file system."""

from __future__ import annotations

import logging
import math
import pickle
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from netfold.batch.inputs import InputFolder
from netfold.batch.instance import ray_instance
from netfold.batch.job import Job, Outcome
from netfold.errors import NetfoldError, OptionError
from netfold.extras import require_extra
from netfold.system.processor import usable_cores

_LARGEST_BLOCK = 16  # inputs, whose results come back together
_BLOCKS_FOR_EACH_WORKER = 8
_MOST_LOST_WORKERS = 2  # over one input, and in a row while compiling


class _Reader:
    """An actor on the driver's node, which is the only one that must see the inputs.

    Ray repeats a lost worker's block without end, so an input that keeps killing workers is withheld here.
    """

    def __init__(self, inputs: InputFolder, names: Sequence[str]) -> None:
        self._inputs, self._names = inputs, names
        self._unfinished: Counter[int] = Counter()

    def read(self, index: int) -> tuple[str, bytes | Outcome]:
        name = self._names[index]
        if self._unfinished[index] >= _MOST_LOST_WORKERS:
            return name, Outcome(name, problem=f"{_MOST_LOST_WORKERS} workers died on it, perhaps for lack of memory")
        data = self._inputs.read(name)
        self._unfinished[index] += isinstance(data, bytes)
        return name, data

    def finish(self, index: int) -> None:
        del self._unfinished[index]


class _Worker:
    """An actor that compiles once. Its answer to a row is an outcome, or an error that ends the batch."""

    def __init__(self, job: Any, reader: Any) -> None:
        import ray

        self._job: Job = ray.get(job[0])
        self._reader = reader
        self._refusal: NetfoldError | None = None
        try:
            self._program = self._job.compile()
        except NetfoldError as error:
            self._refusal = error

    def __call__(self, row: dict[str, Any]) -> dict[str, Any]:
        return {"index": row["index"], "answer": pickle.dumps(self._refusal or self._answer(int(row["index"])))}

    def _answer(self, index: int) -> Outcome | NetfoldError:
        import ray

        name, data = ray.get(self._reader.read.remote(index))
        if isinstance(data, Outcome):
            return data
        try:
            return self._job.process(self._program, name, data)
        except OptionError as error:
            return error
        finally:
            self._reader.finish.remote(index)  # an actor's calls keep their order, so it arrives before the next read


@dataclass(frozen=True)
class RayEngine:
    """`address` is as `ray_instance` takes it. Each worker reserves a CPU for each of the job's threads."""

    address: str = ""
    workers: int | None = None

    def __post_init__(self) -> None:
        require_extra("ray", "ray", "a batch on Ray")

    def __call__(self, job: Job, inputs: InputFolder, names: Sequence[str]) -> Generator[Outcome, None, None]:
        threads = 1 if job.options.automatic_threads else job.options.threads
        job = replace(job, options=replace(job.options, threads=threads, automatic_threads=False))
        job.digest  # noqa: B018  (computed here, so that it travels with the job)
        with ray_instance(self.address, max(usable_cores(), threads * (self.workers or 1))):
            import ray

            try:
                yield from _outcomes(job, inputs, names, self.workers or _room_for_workers(threads))
            except ray.exceptions.RayError as error:
                mend = "every node needs this version of netfold. The results so far are kept"
                raise NetfoldError(f"the batch failed on Ray; {mend}. Ray says: {error}") from error


def _room_for_workers(threads: int) -> int:
    import ray

    room = sum(int(node["Resources"].get("CPU", 0)) // threads for node in ray.nodes() if node["Alive"])
    if not room:
        raise OptionError(f"no Ray node has {threads} CPUs; lower --threads, or give --workers to wait for new nodes")
    return room


def _outcomes(job: Job, inputs: InputFolder, names: Sequence[str], workers: int) -> Iterator[Outcome]:
    """Ray may compute a block twice. `waiting` lets each input through exactly once."""
    waiting = set(range(len(names)))
    for row in _rows(job, inputs, names, min(workers, len(names))):
        answer = pickle.loads(row["answer"])
        if isinstance(answer, NetfoldError):
            raise answer
        if row["index"] in waiting:
            waiting.remove(row["index"])
            yield answer
    for index in sorted(waiting):
        yield Outcome(names[index], problem="Ray gave no answer for it")


def _rows(job: Job, inputs: InputFolder, names: Sequence[str], workers: int) -> Iterator[dict[str, Any]]:
    import ray.data
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    reader_class = ray.remote(num_cpus=0, max_restarts=-1, max_task_retries=-1, scheduling_strategy=here)(_Reader)
    # A restarted actor needs its arguments again, so they are held here to the end. In a list, a reference stays one.
    arguments = [ray.put(job)], reader_class.remote(inputs, names)
    blocks = min(len(names), max(math.ceil(len(names) / _LARGEST_BLOCK), workers * _BLOCKS_FOR_EACH_WORKER))
    rows = ray.data.from_items([{"index": index} for index in range(len(names))], override_num_blocks=blocks)
    rows.context.enable_progress_bars = rows.context.print_on_execution_start = False
    rows.context.max_consecutive_actor_init_deaths = _MOST_LOST_WORKERS
    pool = ray.data.ActorPoolStrategy(size=workers)
    yield from rows.map(_Worker, fn_constructor_args=arguments, compute=pool, num_cpus=job.options.threads).iter_rows()
