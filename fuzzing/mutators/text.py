"""Changes to the text form, and to the .nf file around it."""

from __future__ import annotations

import contextlib
import json
import re
import struct
import zlib
from collections.abc import Sequence
from random import Random
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin

import numpy as np

from fuzzing.mutators.values import REALS, integer, resize
from netfold.errors import NetfoldError
from netfold.formats import nf
from netfold.ir import Array
from netfold.ir.op import OPS
from netfold.ir.text import parse_graph
from netfold.ir.text.attributes import field_hints
from netfold.ops.activations import ACTIVATIONS
from netfold.ops.pointwise import FUNCTIONS

_HEADER = struct.Struct("<8sIIQQ")
_TOKEN = re.compile(r'"(?:[^"\\\n]|\\.)*"|-?\d+(?:\.\d+)?(?:e[-+]?\d+)?|[%$]?\w+|\s+|\.\.|.')
_PHRASES = ["none", "true", "()", "(0)", "(1, 1)", "((0, 0))", '""', '"\\ud800"', "[..]", "[]", "-", "..", "@0", "nan"]
_PHRASES += ["floordiv(1, 0)", "2*3 - 1", "graph {}", "int64[1] [0]", "float32", "complex64", "int4", "1.5"]
_MISTYPED = re.compile(r"line (\d+): [\w.]+: it is typed .*, but its operands give (.*)")
_TYPE = re.compile(r"\w+\[[^\]]*\]")


def _attribute(hint: Any, random: Random) -> str:
    """The text of a value that fits `hint`, mostly."""
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Literal:
        return json.dumps(random.choice(arguments))
    if origin is tuple:
        hints = arguments[:1] * random.randrange(5) if arguments[-1] is ... else arguments
        return f"({', '.join(_attribute(part, random) for part in hints)})"
    if origin in (Union, UnionType):
        return _attribute(arguments[0], random)
    choices: dict[Any, Sequence[object]] = {
        bool: ("true", "false"),
        int: [integer(1, random)],
        float: (*REALS, integer(1, random)),
        str: [json.dumps(name) for name in (*FUNCTIONS, *ACTIVATIONS)],
        np.dtype: sorted(nf.ELEMENT_TYPES),
    }
    return str(random.choice(choices.get(origin or hint, _PHRASES)))


def change_text(text: str, random: Random) -> str:
    choice = random.random()
    if choice < 0.08:
        lines = text.split("\n")
        resize(lines, random)
        return "\n".join(lines)
    if choice < 0.27 and (nodes := list(re.finditer(r"= (\w+)\([^)\n]*\)(?: \{([^{}\n]*)\})?", text))):
        node = random.choice(nodes)  # an attribute that has its default is not in the text
        kind: Any = OPS.get(node[1])
        if kind and (hints := field_hints(kind)):
            name = random.choice(list(hints))
            fields = [field for field in re.split(r", (?=\w+=)", node[2] or "") if field and not field.startswith(name)]
            fields.append(f"{name}={_attribute(hints[name], random)}")
            return f"{text[: node.start()]}{node[0].partition(' {')[0]} {{{', '.join(fields)}}}{text[node.end() :]}"
    if choice < 0.4 and (lists := list(re.finditer(r"(?<=[(\[])[^()\[\]\n]+(?=[)\]])", text))):
        found = random.choice(lists)
        items = found[0].split(",")
        resize(items, random)
        return text[: found.start()] + ",".join(items) + text[found.end() :]
    tokens = _TOKEN.findall(text) or [""]
    pattern = random.choice((*[r"-?\d"] * 8, *[r"(u?int|b?float)\d|bool"] * 2, "[%$]", "[%$]", '"', "[a-z]", r"\S"))
    places = [place for place, token in enumerate(tokens) if re.match(pattern, token)] or [0]
    place = random.choice(places)
    old, new = tokens[place], tokens[random.choice(places)]
    if random.random() < 0.1:
        new = random.choice((*_PHRASES, *tokens[:9], *re.findall(r"\$\w+", text)))
    elif re.fullmatch(r"-?\d{1,30}", old):
        new = str(integer(int(old), random))
    elif re.match(r"-?\d", old):
        new = str(random.choice(REALS))
    elif old in nf.ELEMENT_TYPES:
        new = random.choice(sorted(nf.ELEMENT_TYPES))
    elif old in OPS:
        new = random.choice(sorted(OPS))
    if random.random() < (0.6 if old in nf.ELEMENT_TYPES else 0.25):
        return "".join(new if token == old else token for token in tokens)
    return "".join([*tokens[:place], new, *tokens[place + 1 :]])


def _retyped(text: str, weights: Sequence[Array] = ()) -> str:
    """A node's types are a checksum of its attributes. The parser's complaint says what they should be."""
    for _ in range(3):
        try:
            parse_graph(text, weights=weights)
            break
        except NetfoldError as error:
            if not (found := _MISTYPED.match(str(error))):
                break
        lines, line = text.split("\n"), int(found[1]) - 1
        results, _, rest = lines[line].partition(" = ")
        types = (re.sub(r"(?<=[\[ *(-])(?=[a-z]\w*\b(?!\())", "$", type) for type in _TYPE.findall(found[2]))
        lines[line] = ", ".join(map("{}: {}".format, re.findall(r"%\w+", results), types)) + " = " + rest
        text = "\n".join(lines)
    return text


def mutate_text(data: bytes, random: Random) -> bytes:
    text = change_text(data.decode(errors="replace"), random)
    with contextlib.suppress(Exception):  # the reader will meet the same fault, and report it
        text = _retyped(text)
    return text.encode()


def sealed(index: Any, stored: bytes = b"") -> bytes:
    """A .nf file whose header fits this index, whatever that holds."""
    written = json.dumps(index).encode()
    start = nf.aligned(_HEADER.size + len(written))
    header = _HEADER.pack(nf.MAGIC, nf.VERSION, zlib.crc32(written), len(written), start + len(stored))
    return (header + written).ljust(start, b"\0") + stored


def mutate_container(data: bytes, random: Random) -> bytes:
    end = _HEADER.size + _HEADER.unpack_from(data)[3]
    index, stored = json.loads(data[_HEADER.size : end]), data[nf.aligned(end) :]
    if random.random() < 0.2:
        record = random.choice([index, *index["weights"] * 3])
        odd: tuple[Any, ...] = (
            None,
            "int8",
            "bool",
            0.0,
            1e400,
            True,
            {},
            [[]],
            [0, integer(0, random)],
            [1] * 70,
            integer(0, random),
        )
        record[random.choice(list(record))] = random.choice(odd)
    else:
        index["graph"] = change_text(index["graph"], random)
        with contextlib.suppress(Exception):
            index["graph"] = _retyped(index["graph"], nf.read_container(data)[1])
    return sealed(index, stored)
