"""A batch from start to end. This process alone writes results, wherever they were computed."""

from __future__ import annotations

import errno
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NoReturn, TypeAlias

from netfold.batch.inputs import InputFolder, unreadable
from netfold.batch.job import Job, Outcome
from netfold.batch.results import ResultFolder
from netfold.errors import InputError, OptionError

# Gives one outcome for each of the names, in any order.
Engine: TypeAlias = Callable[[Job, InputFolder, Sequence[str]], Generator[Outcome, None, None]]


@dataclass
class Summary:
    """Each input is `computed`, `kept` from an earlier run, or among the `failures`, which have their reasons.

    Of those computed, `replaced` had a result of another job or of an earlier content.
    """

    inputs: int = 0
    computed: int = 0
    kept: int = 0
    replaced: int = 0
    failures: dict[str, str] = field(default_factory=dict)
    ignored: list[str] = field(default_factory=list)

    @property
    def finished(self) -> int:
        return self.computed + self.kept + len(self.failures)


Observer: TypeAlias = Callable[[Summary, Outcome], object]


def run_here(job: Job, inputs: InputFolder, names: Sequence[str]) -> Generator[Outcome, None, None]:
    program = job.compile()
    for name in names:
        data = inputs.read(name)
        yield data if isinstance(data, Outcome) else job.process(program, name, data)


def run_batch(
    job: Job,
    inputs: Path,
    output: Path,
    engine: Engine = run_here,
    *,
    overwrite: bool = False,
    observe: Observer = lambda *_: None,
) -> Summary:
    """Computes the results that `output` lacks. `overwrite` lets them replace those of another job or folder.

    `observe` is called once for each input, when it is settled.
    """
    _check_folders(inputs, output)
    folder, results = InputFolder(inputs.resolve()), ResultFolder(output)
    job, listing = replace(job, folder=folder.identity), folder.listing(output.resolve())
    if not listing.names and not listing.unreadable:
        raise InputError(f"{inputs} holds no images, .npy files or .npz files")
    summary = Summary(len(listing.names) + len(listing.unreadable), ignored=listing.ignored)
    with results.locked():
        run = _Run(folder, results, summary, observe)
        for outcome in listing.unreadable:
            run.settle(outcome)
        pending = [name for name in listing.names if run.needs(name, job, overwrite)]
        if pending:
            with closing(engine(job, folder, pending)) as outcomes:
                for outcome in outcomes:
                    run.settle(outcome)
    return summary


def _check_folders(inputs: Path, output: Path) -> None:
    if not inputs.is_dir():
        mend = "is not a folder; for one file, use `netfold run`" if inputs.exists() else "does not exist"
        raise OptionError(f"{inputs} {mend}")
    if output.exists() and not output.is_dir():
        raise OptionError(f"{output} is a file, but results go to a folder")
    if output.exists() and output.samefile(inputs):
        raise OptionError(f"the results need a folder of their own, such as {inputs / 'results'}")


@dataclass
class _Run:
    inputs: InputFolder
    results: ResultFolder
    summary: Summary
    observe: Observer
    outdated: set[str] = field(default_factory=set)

    def needs(self, name: str, job: Job, overwrite: bool) -> bool:
        """Whether the input must be computed. If not, it is settled here."""
        try:
            self._refuse_place_among_inputs(name)
            origin = self.results.origin_of(name)
            if origin is None:
                return True
            if origin.job != job.digest and not overwrite:
                self._refuse(name, "with another model or other options")
            self.outdated.add(name)
            if origin.job != job.digest:
                return True
            if origin.content != self.inputs.digest(name):
                if origin.folder != job.folder and not overwrite:
                    self._refuse(name, f"from the {name} of another folder")
                return True
            self.outdated.remove(name)
            self.summary.kept += 1
            self.observe(self.summary, Outcome(name))
        except InputError as error:
            self.settle(Outcome(name, problem=str(error)))
        except OSError as error:
            self.settle(unreadable(name, error))
        return False

    def settle(self, outcome: Outcome) -> None:
        name, problem = outcome.name, outcome.problem
        if outcome.result is not None:
            problem = self._store(name, outcome.result)
        if problem:
            if name in self.outdated:
                problem += f"; {self.results.place_of(name)} is left from an earlier run, and is out of date"
            self.summary.failures[name] = problem
        else:
            self.summary.computed += 1
            self.summary.replaced += name in self.outdated
        self.observe(self.summary, Outcome(name, problem=problem, story=outcome.story))

    def _refuse(self, name: str, difference: str) -> NoReturn:
        mend = "choose another folder, or replace such results with --overwrite"
        raise OptionError(f"{self.results.place_of(name)} was made {difference}; {mend}")

    def _store(self, name: str, result: bytes) -> str:
        """Gives what went wrong, if anything."""
        try:
            self.results.write(name, result)
        except InputError as error:
            return str(error)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):  # every other result would fail too
                raise OSError(error.errno, error.strerror, str(self.results.path)) from error
            return f"{self.results.place_of(name)} cannot be written: {error.strerror}"
        return ""

    def _refuse_place_among_inputs(self, name: str) -> None:
        """That can happen where the inputs lie inside the output folder."""
        output, inputs = self.results.path.resolve(), self.inputs.path
        if inputs.is_relative_to(output) and self.results.place_of(name).resolve().is_relative_to(inputs):
            raise InputError(f"its result would lie among the inputs, at {self.results.place_of(name)}")
