"""Changes to one field of a flatbuffer or of a protobuf."""

from __future__ import annotations

from collections.abc import Iterator
from random import Random
from typing import Any

import numpy as np

from fuzzing.mutators.text import change_text
from fuzzing.mutators.values import change_elements, flip_bytes, integer, number, resize
from netfold.formats.tflite import schema_of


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
        new = number(old, random)
    elif name in ("data", "customOptions") and random.random() < 0.9:
        change = change_elements if name == "data" else flip_bytes
        new = np.frombuffer(change(bytes(old), random), np.uint8)
    elif isinstance(old, list | np.ndarray) and random.random() < 0.95:
        new = old.tolist() if isinstance(old, np.ndarray) else old
        if new and isinstance(new[0], int | float) and random.random() < 0.6:
            place = random.randrange(len(new))
            new[place] = number(new[place], random)
        else:
            resize(new, random)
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
        return change_text(data.decode(errors="replace"), random).encode()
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
        return change_elements(item, random) if isinstance(item, bytes) else number(item, random)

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
        resize(old, random)
    else:
        place = random.randrange(len(old))
        old[place] = changed(old[place])
    return bytes(graph.SerializeToString(deterministic=True))
