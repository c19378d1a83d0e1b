"""A batch on a Ray instance of its own, whose workers die. It is a program, so that Ray stays out of pytest.

Run in a folder with dense.onnx and `in`, it prints what it saw as JSON.
"""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import netfold as nf
from netfold.batch.instance import ray_instance
from netfold.batch.job import Job
from netfold.batch.ray_data import RayEngine
from netfold.batch.runner import run_batch
from netfold.data.preparation import Preparation
from netfold.runtime.executable import Options

EVENTS = Path("events").absolute()
FATAL_ONCE, ALWAYS_FATAL = sys.argv[1:]


def record(event, subject):
    with EVENTS.open("a") as file:
        file.write(json.dumps([os.getpid(), event, subject]) + "\n")


def events():
    return [json.loads(line) for line in EVENTS.read_text().splitlines()]


class DeadlyJob(Job):
    def compile(self):
        program = super().compile()
        record("compiled", program.options.threads)
        return program

    def process(self, program, name, data):
        if name == ALWAYS_FATAL or (name == FATAL_ONCE and f'"killed", "{name}"' not in EVENTS.read_text()):
            record("killed", name)
            os.kill(os.getpid(), signal.SIGKILL)
        record("computed", name)
        return super().process(program, name, data)


def main():
    job = DeadlyJob(nf.load("dense.onnx"), "cpu", Options(automatic_threads=True), Preparation())
    settled = []
    with ray_instance("local", 2):
        import ray
        import psutil  # isort: skip  (Ray brings it)

        summary = run_batch(
            job, Path("in"), Path("out"), RayEngine(), observe=lambda _, done: settled.append(done.name)
        )
        commands, hosts = [], set()
        for process in psutil.Process().children(recursive=True):
            try:
                commands.append(" ".join(process.cmdline()))
                hosts.update(end.ip for link in process.net_connections() for end in (link.laddr, link.raddr) if end)
            except psutil.Error:  # it has just ended
                continue
        address = ray.get_runtime_context().gcs_address
        line = f"-m netfold batch dense.onnx in -o out --json --workers 1 --ray {address}"
        joined = subprocess.run([sys.executable, *line.split()], stdout=subprocess.PIPE, check=True)
    report = {
        "settled": settled,
        "failures": summary.failures,
        "events": events(),
        "resumed": json.loads(joined.stdout),
    }
    print(json.dumps(report | {"commands": commands, "hosts": sorted(hosts)}))


if __name__ == "__main__":
    main()
