"""Fuzzes the readers with atheris: `python -m fuzzing.readers [READER ...] --minutes 15`.

Each reader has a folder, with `corpus/`, which later runs go on from, and `faults/`, which has the smallest file and
the traceback of each kind. A run goes on after a fault or a crash. `--replay` tries the kept faults again.
"""

from __future__ import annotations

import argparse
import importlib
import os
import re
import resource
import signal
import subprocess
import sys
import time
import traceback
import warnings
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from random import Random

NAMES = ("nf", "text", "tflite", "graphdef")
_CPU_SECONDS = 10  # for one file
_STUCK_SECONDS = 150  # by the clock, for native code, which no Python handler can stop
_SPARE_BYTES = 1 << 30


class Hang(BaseException):
    """Not an Exception, so that nothing under test can catch it."""


@contextmanager
def _limited_time() -> Iterator[None]:
    def stop(*_: object) -> None:
        raise Hang

    signal.signal(signal.SIGPROF, stop)
    signal.setitimer(signal.ITIMER_PROF, _CPU_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def _limit_memory() -> None:
    """A big allocation then is a MemoryError."""
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (mapped + _SPARE_BYTES, resource.getrlimit(resource.RLIMIT_AS)[1]))


def kind_of(error: BaseException) -> str:
    """The exception's type, and the innermost place in netfold."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if "/netfold/" in frame.filename]
    place = f"{Path(frames[-1].filename).stem}.{frames[-1].name}.{frames[-1].lineno}" if frames else str(error)
    return re.sub(r"[^\w.]+", "-", f"{type(error).__name__}-{place.partition(':')[0]}")[:100]


def keep(folder: Path, kind: str, data: bytes, story: str) -> None:
    path = folder / "faults" / f"{kind}.bin"
    if not path.exists() or len(data) < path.stat().st_size:
        path.write_bytes(data)
        path.with_suffix(".txt").write_text(story, errors="backslashreplace")


def attempt(reader: str, folder: Path, data: bytes, cpu_share: int = 24) -> str:
    from fuzzing.trials import try_file

    try:
        with _limited_time():
            return try_file(reader, data, cpu_share)
    except (Exception, Hang) as error:
        keep(folder, kind_of(error), data, traceback.format_exc(-30))
        return "fault"


def _work(reader: str, folder: Path, seconds: int) -> None:
    """libFuzzer never returns, and native code may crash, so the file in hand and the outcomes are kept on disk."""
    atheris = importlib.import_module("atheris")
    with atheris.instrument_imports(include=["netfold"]):
        from fuzzing import mutators, trials

        for module in trials.READERS[reader].modules:
            importlib.import_module(module)
    importlib.import_module("netfold.targets.cpu")
    _limit_memory()
    outcomes, current = (folder / "outcomes").open("a", buffering=1), (folder / "current").open("wb", buffering=0)

    def test(data: bytes) -> None:
        current.truncate(os.pwrite(current.fileno(), data, 0))
        print(attempt(reader, folder, data), file=outcomes)

    def mutate(data: bytes, longest: int, seed: int) -> bytes:
        random = Random(seed)
        if random.random() < 0.1:
            return bytes(atheris.Mutate(data, longest))
        try:
            with _limited_time():
                return mutators.mutate(trials.READERS[reader].change, data, random)[:longest]
        except Hang:
            return data

    flags = [f"-max_total_time={seconds}", f"-timeout={_STUCK_SECONDS}", "-max_len=16000", "-len_control=0"]
    flags += ["-mutate_depth=2", "-cross_over=0", "-keep_seed=1", "-rss_limit_mb=0", f"-artifact_prefix={folder}/"]
    atheris.Setup([sys.argv[0], *flags, str(folder / "corpus")], test, custom_mutator=mutate)
    atheris.Fuzz()


def fuzz(reader: str, folder: Path, minutes: float) -> str:
    """Starts a worker again whenever one dies."""
    for part in ("corpus", "faults"):
        (folder / part).mkdir(parents=True, exist_ok=True)
    if not any((folder / "corpus").iterdir()):
        subprocess.run([sys.executable, "-m", "fuzzing.samples", reader, folder / "corpus"], check=True)
    (folder / "outcomes").write_text("")
    start, used = time.monotonic(), 0.0
    while (left := int(start + 60 * minutes - time.monotonic())) > 0:
        (folder / "current").unlink(missing_ok=True)
        command = [sys.executable, "-m", "fuzzing.readers", reader, "--folder", str(folder.parent), "--work", str(left)]
        with (folder / "log").open("wb") as log, subprocess.Popen(command, stdout=log, stderr=log) as worker:
            _, status, usage = os.wait4(worker.pid, 0)
        used += usage.ru_utime + usage.ru_stime
        if status:
            story = (folder / "log").read_text(errors="replace")[-4000:]
            if not (folder / "current").exists():
                raise SystemExit(f"the {reader} fuzzer did not start:\n{story}")
            data = (folder / "current").read_bytes()
            keep(folder, f"crash-{status}-{len(data)}", data, story)
            for path in (folder / "corpus").iterdir():
                if path.read_bytes() == data:
                    path.unlink()
    counts = Counter((folder / "outcomes").read_text().split())
    spent = f"{(time.monotonic() - start) / 60:.1f} minutes, {used / 60:.1f} of CPU"
    return f"{reader}: {spent}, {counts.total():,} files {dict(counts.most_common())}"


def replay(reader: str, folder: Path) -> str:
    """Afterwards `faults/` holds only what still fails. The rest has joined the corpus."""
    from fuzzing.trials import READERS

    for module in (*READERS[reader].modules, "netfold.targets.cpu"):
        importlib.import_module(module)
    _limit_memory()
    counts = Counter[str]()
    for path in sorted((folder / "faults").glob("*.bin")):
        path.with_suffix(".txt").unlink()
        data = path.replace(folder / "corpus" / f"{path.stem}-{path.stat().st_size}").read_bytes()
        counts[attempt(reader, folder, data, cpu_share=1)] += 1
    return f"{reader}: {dict(counts)}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("readers", nargs="*", metavar="READER", help=f"any of {', '.join(NAMES)}; by default all")
    parser.add_argument("--minutes", type=float, default=15, help="for each reader; they run side by side")
    parser.add_argument("--folder", type=Path, default=Path("build/fuzz"))
    parser.add_argument("--replay", action="store_true")
    parser.add_argument("--work", type=int, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    names, folder = arguments.readers or NAMES, arguments.folder
    if unknown := set(names) - set(NAMES):
        parser.error(f"there is no reader {unknown.pop()!r}")
    os.environ.update(NETFOLD_CACHE_MB="0", OPENBLAS_NUM_THREADS="1")
    warnings.simplefilter("ignore")
    if arguments.work:
        _work(names[0], folder / names[0], arguments.work)
    elif arguments.replay:
        print(*(replay(name, folder / name) for name in names), sep="\n")
    else:
        with ThreadPoolExecutor(len(names)) as pool:
            print(*pool.map(lambda name: fuzz(name, folder / name, arguments.minutes), names), sep="\n")
    faults = [path for name in names for path in sorted((folder / name / "faults").glob("*.txt"))]
    print(f"{len(faults)} kinds of fault", *faults, sep="\n")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
