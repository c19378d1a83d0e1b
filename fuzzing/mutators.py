"""Changes that keep a file well formed, so that they get past checksums, offsets and length fields."""

from __future__ import annotations

import contextlib
import json
import re
import struct
import zlib
from collections.abc import Callable, Iterator, Sequence
from random import Random
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin

import numpy as np

from netfold.errors import NetfoldError
from netfold.formats import nf
from netfold.formats.tflite import schema_of
from netfold.ir import Array
from netfold.ir.op import OPS
from netfold.ir.text import parse_graph
from netfold.ir.text.attributes import field_hints
from netfold.ops.activations import ACTIVATIONS
from netfold.ops.pointwise import FUNCTIONS

_HEADER = struct.Struct("<8sIIQQ")
_EDGES = (127, 128, 255, 256, 65536, 10**6, 2**31 - 1, -(2**31), 2**32, 2**40, 2**63 - 1, -(2**63), 2**64)
_REALS = (0.0, -0.0, -1.0, 0.5, 2.5, 1e-30, 1e30, -1e30, float("inf"), -float("inf"), float("nan"))
_TOKEN = re.compile(r'"(?:[^"\\\n]|\\.)*"|-?\d+(?:\.\d+)?(?:e[-+]?\d+)?|[%$]?\w+|\s+|\.\.|.')
_PHRASES = ["none", "true", "()", "(0)", "(1, 1)", "((0, 0))", '""', '"\\ud800"', "[..]", "[]", "-", "..", "@0", "nan"]
_PHRASES += ["floordiv(1, 0)", "2*3 - 1", "graph {}", "int64[1] [0]", "float32", "complex64", "int4", "1.5"]
_MISTYPED = re.compile(r"line (\d+): [\w.]+: it is typed .*, but its operands give (.*)")
_TYPE = re.compile(r"\w+\[[^\]]*\]")


def integer(old: int, random: Random) -> int:
    near = (0, 0, 1, -1, 2, 3, old + 1, old - 1, -old, 2 * old, random.randrange(-8, 24))
    return random.choice(_EDGES if random.random() < 0.2 else near)


def flip_bytes(data: bytes, random: Random) -> bytes:
    start = random.randrange(len(data) + 1)
    if random.random() < 0.1:
        return data[:start]
    new = random.choice((random.randbytes(1), (integer(0, random) % 2**32).to_bytes(4, "little")))
    return data[:start] + new + data[start + len(new) :]


def _resize(items: Any, random: Random) -> None:
    """Drops, repeats or moves an item of a list."""
    if not len(items):
        return
    place, choice = random.randrange(len(items)), random.random()
    if choice < 0.6:
        items.insert(random.randrange(len(items) + 1), items[place])
    if choice > 0.9:
        del items[:]
    elif choice > 0.45:
        del items[place]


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
        float: (*_REALS, integer(1, random)),
        str: [json.dumps(name) for name in (*FUNCTIONS, *ACTIVATIONS)],
        np.dtype: sorted(nf.ELEMENT_TYPES),
    }
    return str(random.choice(choices.get(origin or hint, _PHRASES)))


def _change_text(text: str, random: Random) -> str:
    choice = random.random()
    if choice < 0.08:
        lines = text.split("\n")
        _resize(lines, random)
        return "\n".join(lines)
    if choice < 0.27 and (nodes := list(re.finditer(r"= (\w+)\([^)\n]*\)(?: \{([^{}\n]*)\})?", text))):
        node = random.choice(nodes)  # an attribute that has its default is not in the text
        if node[1] in OPS and (hints := field_hints(OPS[node[1]])):
            name = random.choice(list(hints))
            fields = [field for field in re.split(r", (?=\w+=)", node[2] or "") if field and not field.startswith(name)]
            fields.append(f"{name}={_attribute(hints[name], random)}")
            return f"{text[: node.start()]}{node[0].partition(' {')[0]} {{{', '.join(fields)}}}{text[node.end() :]}"
    if choice < 0.4 and (lists := list(re.finditer(r"(?<=[(\[])[^()\[\]\n]+(?=[)\]])", text))):
        found = random.choice(lists)
        items = found[0].split(",")
        _resize(items, random)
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
        new = str(random.choice(_REALS))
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
    text = _change_text(data.decode(errors="replace"), random)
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
        odd = (None, "int8", "bool", 0.0, 1e400, True, {}, [[]], [0, integer(0, random)], [1] * 70, integer(0, random))
        record[random.choice(list(record))] = random.choice(odd)
    else:
        index["graph"] = _change_text(index["graph"], random)
        with contextlib.suppress(Exception):
            index["graph"] = _retyped(index["graph"], nf.read_container(data)[1])
    return sealed(index, stored)


def _change_elements(data: bytes, random: Random) -> bytes:
    """Most constants that decide anything are 32-bit numbers."""
    if len(data) < 4:
        return flip_bytes(data, random)
    start = 4 * random.randrange(len(data) // 4)
    new = (integer(struct.unpack_from("<i", data, start)[0], random) % 2**32).to_bytes(4, "little")
    return (
        data[:start] + (struct.pack("<f", random.choice(_REALS)) if random.random() < 0.2 else new) + data[start + 4 :]
    )


def _number(old: Any, random: Random) -> Any:
    if isinstance(old, bool):
        return not old
    return random.choice(_REALS) if isinstance(old, float) else integer(old, random)


def _tables(table: Any) -> Iterator[Any]:
    yield table
    for field in vars(table).values():
        for item in field if isinstance(field, list) else [field]:
            if hasattr(item, "Pack"):
                yield from _tables(item)


def mutate_flatbuffer(data: bytes, random: Random) -> bytes:
    schema: Any = schema_of(data)
    model = schema.ModelT.InitFromPackedBuf(data, 0)
    fields = [(table, name, old) for table in _tables(model) for name, old in vars(table).items()]
    telling = ("shape", "type", "data", "inputs", "builtinCode")
    weights = [
        0.1 if old is None else 8 if name in telling or "Options" in type(table).__name__ else 1
        for table, name, old in fields
    ]
    table, name, old = random.choices(fields, weights)[0]
    new: Any = None
    if name == "builtinCode":
        new = random.choice(list(schema.names("BuiltinOperator")))
        table.deprecatedBuiltinCode = min(new, 127)
    elif name == "type":
        new = random.choice(list(schema.names("TensorType")))
        for other in model.subgraphs[0].tensors if random.random() < 0.6 else ():
            if other.type == old and not other.buffer:
                other.type = new
    elif old is None:
        new = [integer(1, random) for _ in range(random.randrange(5))]
    elif isinstance(old, int | float):
        new = _number(old, random)
    elif name in ("data", "customOptions") and random.random() < 0.9:
        change = _change_elements if name == "data" else flip_bytes
        new = np.frombuffer(change(bytes(old), random), np.uint8)
    elif isinstance(old, list | np.ndarray) and random.random() < 0.95:
        new = old.tolist() if isinstance(old, np.ndarray) else old
        if new and isinstance(new[0], int | float) and random.random() < 0.6:
            place = random.randrange(len(new))
            new[place] = _number(new[place], random)
        else:
            _resize(new, random)
        new = new or ([1] if isinstance(old, np.ndarray) and not old.size else [])
    setattr(table, name, new)
    if name == "shape" and table.buffer and new is not None and 0 <= np.prod(new, dtype=object) < 999:
        buffer = model.buffers[table.buffer]
        if buffer.data is not None and np.prod(old):
            buffer.data = np.resize(buffer.data, int(len(buffer.data) // np.prod(old) * np.prod(new)))
    return bytes(schema.serialise(model))


def _fields(message: Any) -> Iterator[tuple[Any, Any]]:
    for field, value in message.ListFields():
        yield message, field
        if field.message_type:
            items = [value] if hasattr(value, "ListFields") else value
            for item in [value[key] for key in sorted(value)] if hasattr(value, "keys") else items:
                yield from _fields(item) if hasattr(item, "ListFields") else ()


def mutate_graph_def(data: bytes, random: Random) -> bytes:
    from tensorboard.compat.proto.graph_pb2 import GraphDef

    from netfold.importers.tensorflow.converters import CONVERTERS

    if data.startswith(b"node {"):
        return _change_text(data.decode(errors="replace"), random).encode()
    graph = GraphDef.FromString(data)
    fields = list(_fields(graph))
    plain = ("name", "node", "input", "attr", "shape", "tensor", "list")
    weights = [0.2 if field.name in plain else 1 for _, field in fields]
    message, field = random.choices(fields, weights)[0]
    old = getattr(message, field.name)

    def changed(item: Any) -> Any:
        if field.name == "op":
            return random.choice(sorted(CONVERTERS))
        if isinstance(item, str):
            name = random.choice(graph.node).name
            return random.choice((name, name, name, f"^{name}", f"{item}:{integer(0, random)}", ""))
        if field.enum_type:
            return random.choice(field.enum_type.values[:24]).number
        if field.name == "s":
            return random.choice((b"SAME", b"VALID", b"EXPLICIT", b"NCHW", b"NHWC", b"", flip_bytes(item, random)))
        return _change_elements(item, random) if isinstance(item, bytes) else _number(item, random)

    if isinstance(old, str | bytes | int | float):
        new = changed(old)
        alike = fields if field.enum_type and random.random() < 0.6 else [(message, field)]
        for other, own in alike:
            if own is field and getattr(other, field.name) == old:
                setattr(other, field.name, new)
    elif hasattr(old, "keys"):
        del old[random.choice(sorted(old))]
    elif field.name == "tensor_shape" and random.random() < 0.8:
        count, sizes = np.prod([size.size for size in old.dim]), random.choices(range(5), k=random.randrange(4))
        del old.dim[:]
        for size in sizes:
            old.dim.add(size=size)
        length = int(len(message.tensor_content) // max(count, 1) * np.prod(sizes))
        message.tensor_content = (message.tensor_content * 64)[:length]
    elif hasattr(old, "ListFields"):
        message.ClearField(field.name)
    elif field.message_type or random.random() < 0.35:
        _resize(old, random)
    else:
        place = random.randrange(len(old))
        old[place] = changed(old[place])
    return bytes(graph.SerializeToString(deterministic=True))


def mutate(change: Callable[[bytes, Random], bytes], data: bytes, random: Random) -> bytes:
    """One change, or now and then a few. Where the file is past understanding, bytes flip."""
    changed, left = data, random.choice((1, 1, 1, 2, 3))
    for _ in range(6):
        with contextlib.suppress(Exception):  # a number may not fit its field
            changed = change(changed, random)
            left -= changed != data
        if left <= 0:
            break
    return flip_bytes(data, random) if changed == data else changed
