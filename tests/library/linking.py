"""Links libraries with gcc and runs them, each preset on a processor that has only what the preset allows."""

import platform
import shutil
import subprocess

import numpy as np
import pytest

from netfold.codegen.machine import preset_machine, runs_here
from netfold.runtime.executable import Options
from netfold.targets.cpu.library import c_text
from netfold.targets.cpu.library.building import build_library

PIS = ["raspberry-pi-4", "raspberry-pi-5"]
STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic", "-Wl,--fatal-warnings"]

# QEMU has no AVX-512, so x86-64-v4 needs the real thing.
_EMULATED = {
    "x86-64-v2": "Nehalem",
    "x86-64-v3": "Haswell",
    "raspberry-pi-4": "cortex-a72",
    "raspberry-pi-5": "cortex-a76",
}
_DRIVER = """
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
static FILE *inputs, *outputs;
static void *junk(size_t bytes) {{ return memset(malloc(bytes + 1), 0xFF, bytes); }}
static void *fed(size_t bytes) {{ void *p = junk(bytes); if (fread(p, 1, bytes, inputs) != bytes) abort(); return p; }}
{includes}
int main(void) {{
    inputs = fopen("inputs.bin", "rb"), outputs = fopen("outputs.bin", "wb");
    {calls}
    return fclose(outputs);
}}
"""
_CALL = """{{
    {arrays}
    {name}_pool pool;
    fputs("{name}\\n", stderr);
    if ({name}_start(&pool, {threads}) != {threads}) abort();
    if ({name}_run(junk({upper}_ARENA_BYTES), &pool{arguments})) abort();
    {name}_stop(&pool);
    {writes}
}}"""


def _tool(name, package):
    if not shutil.which(name):
        pytest.fail(f"{name} is missing; on Debian it is in the package {package}")
    return name


def _is_foreign(preset):
    return preset_machine(preset).processor.architecture != platform.machine()


def link(preset, folder, *files, flags=STRICT):
    architecture = preset_machine(preset).processor.architecture
    package = f"gcc-{architecture}-linux-gnu".replace("_", "-")
    compiler = _tool(f"{architecture}-linux-gnu-gcc", package) if _is_foreign(preset) else _tool("gcc", "gcc")
    done = subprocess.run(
        [compiler, *flags, *files, "-lm", "-lpthread", "-o", "program"], cwd=folder, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


def execute(preset, folder, *arguments):
    machine, emulator = preset_machine(preset), []
    if preset in _EMULATED:
        architecture = machine.processor.architecture
        emulator = [_tool(f"qemu-{architecture}", "qemu-user"), "-cpu", _EMULATED[preset]]
        emulator += ["-L", f"/usr/{architecture}-linux-gnu"] * _is_foreign(preset)
    elif not runs_here(machine):
        pytest.skip(f"neither this machine nor QEMU runs {preset}")
    command = [*emulator, "./program", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=600)


def build(graph, name, preset, **options):
    return build_library(graph, name, preset_machine(preset), Options(2, **options))


def run_together(preset, folder, jobs, threads=2):
    """The outputs of each pair of a library and its feeds, all linked into one program. Memory starts as NaN."""
    calls, data = [], []
    for library, feeds in jobs:
        (folder / f"{library.name}.o").write_bytes(library.code)
        (folder / f"{library.name}.h").write_text(c_text.header(library))
        data += [np.asarray(feeds[name], each.dtype).tobytes() for name, each in library.inputs]
        sizes, fed = [_bytes(each) for _, each in (*library.inputs, *library.outputs)], len(library.inputs)
        calls.append(
            _CALL.format(
                name=library.name,
                upper=library.name.upper(),
                threads=threads,
                arrays="".join(f"void *a{at} = {'fed' if at < fed else 'junk'}({n});" for at, n in enumerate(sizes)),
                arguments="".join(f", a{at}" for at in range(len(sizes))),
                writes="".join(f"fwrite(a{at}, 1, {sizes[at]}, outputs);" for at in range(fed, len(sizes))),
            )
        )
    includes = "\n".join(f'#include "{library.name}.h"' for library, _ in jobs)
    (folder / "driver.c").write_text(_DRIVER.format(includes=includes, calls="\n".join(calls)))
    (folder / "inputs.bin").write_bytes(b"".join(data))
    link(
        preset,
        folder,
        "driver.c",
        *sorted({f"{library.name}.o" for library, _ in jobs}),
        flags=["-Wl,--fatal-warnings"],
    )
    done = execute(preset, folder)
    assert done.returncode == 0, done.stderr[-500:]
    with (folder / "outputs.bin").open("rb") as file:
        return [
            [np.frombuffer(file.read(_bytes(each)), each.dtype).reshape(each.shape) for _, each in library.outputs]
            for library, _ in jobs
        ]


def _bytes(tensor_type):
    return tensor_type.size * tensor_type.dtype.itemsize
