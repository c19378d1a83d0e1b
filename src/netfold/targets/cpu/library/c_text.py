"""A library's header and its example. A name from the model appears only as a string, or reduced to letters."""

from __future__ import annotations

import re
from dataclasses import dataclass
from importlib import resources
from string import Template

from netfold.ir import DType, TensorType, dims, dtypes
from netfold.targets.cpu.library.building import CLibrary
from netfold.targets.cpu.library.entries import CALLERS_POOL_WORDS, MOST_THREADS

_LONGEST_PARAMETER = 40


@dataclass(frozen=True)
class _Port:
    """`macro` starts the names of its macros, and `variable` is its name as a parameter."""

    name: str
    type: TensorType
    macro: str
    variable: str
    is_input: bool

    @property
    def element(self) -> str:
        return c_type(self.type.dtype)


def c_type(dtype: DType) -> str:
    """bool is a byte, and a 16-bit float is its bits."""
    if dtype in (dtypes.FLOAT32, dtypes.FLOAT64):
        return "float" if dtype == dtypes.FLOAT32 else "double"
    return f"{'' if dtype.kind == 'i' else 'u'}int{8 * dtype.itemsize}_t"


def c_string(text: str) -> str:
    """UTF-8, with an octal escape for every byte that could end a string or a comment, or start a trigraph."""
    data = text.encode(errors="backslashreplace")
    return '"' + re.sub(rb"[^A-Za-z0-9 _.,:;/+=()\[\]-]", lambda match: b"\\%03o" % match[0][0], data).decode() + '"'


def _ports(library: CLibrary) -> list[_Port]:
    return [
        _Port(
            name, type_, f"{library.name.upper()}_{side.upper()}{index}", _variable(side, index, name), side == "input"
        )
        for side, named in (("input", library.inputs), ("output", library.outputs))
        for index, (name, type_) in enumerate(named)
    ]


def _variable(side: str, index: int, name: str) -> str:
    return "_".join([f"{side}{index}", *re.findall("[A-Za-z0-9]+", name)])[:_LONGEST_PARAMETER]


def _filled(template: str, library: CLibrary, **fields: object) -> str:
    text = resources.files(__package__).joinpath(template).read_text()
    return Template(text).substitute(fields, name=library.name, NAME=library.name.upper())


def _macros(port: _Port) -> str:
    shape = dims.static(port.type.shape) or ()
    lines = [
        f"/* {port.type} */",
        f"#define {port.macro}_NAME {c_string(port.name)}",
        f"#define {port.macro}_RANK {len(shape)}",
        *([f"#define {port.macro}_SHAPE {{{', '.join(map(str, shape))}}}"] if shape else []),
        f"#define {port.macro}_ELEMENTS ((size_t){port.type.size})",
    ]
    return "\n".join(lines)


def header(library: CLibrary) -> str:
    ports, processor = _ports(library), library.machine.processor
    cases = (
        f"    case {status}: return {c_string(f'an index is out of range in layer {layer}')};\n"
        for status, layer in library.faults.items()
    )
    return _filled(
        "header.template",
        library,
        processor=f"{processor.name} ({processor.triple})",
        arena_bytes=library.arena_bytes,
        pool_words=CALLERS_POOL_WORDS,
        most_threads=MOST_THREADS,
        macros="\n\n".join(map(_macros, ports)),
        parameters="".join(f",\n    {'const ' * port.is_input}{port.element} *{port.variable}" for port in ports),
        cases="".join(cases),
    )


def example(library: CLibrary) -> str:
    ports = _ports(library)
    buffers, reads, shows, writes = [], [], [], []
    for place, port in enumerate(ports, 1):
        count = f"{port.macro}_ELEMENTS"
        sizes = f"{count}, sizeof *{port.variable}"
        buffers.append(f"    {port.element} *{port.variable} = allocate({sizes});\n")
        if port.is_input:
            reads.append(f"    if (argc > {place}) read_file(argv[{place}], {port.variable}, {sizes});\n")
        else:
            shows.append(f"    SHOW({port.macro}_NAME, {port.variable}, {count});\n")
            writes.append(f"    if (argc > {place}) write_file(argv[{place}], {port.variable}, {sizes});\n")
    return _filled(
        "example.template",
        library,
        inputs=len(library.inputs),
        files=len(ports),
        usage="".join(f" {port.variable}.bin" for port in ports),
        buffers="".join(buffers),
        reads="".join(reads),
        arguments="".join(f", {port.variable}" for port in ports),
        results="".join(shows + writes),
        frees="".join(f"    free({port.variable});\n" for port in ports),
    )
