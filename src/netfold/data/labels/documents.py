"""Label files in JSON, in YAML, as a Python literal, or as TensorFlow's label map."""

from __future__ import annotations

import ast
import contextlib
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

import yaml

from netfold.data.labels.readings import INDEX, Reading, index_in, is_consecutive, listed, numbered
from netfold.errors import InputError

_BY_INDEX = ("id2label", "names", "class_names", "label_names", "classes", "labels", "categories", "idx_to_class")
_BY_NAME = ("label2id", "class_to_idx", "class_indices")
_PREAMBLE = re.compile(r"\s*(?:(?://|#).*\n\s*)*(?:\w+\s*=\s*)?(?=[\[{])")  # comments, and `names = `
_LITERAL = re.compile(r"""\{\s*["'\w]|\[\s*["'{]|\[\s*\n\s+\S|\[[^\[\]]*,[^\[\]]*\]\s*\Z""")
_YAML_KEY = re.compile(rf"^(?:{'|'.join((*_BY_INDEX, *_BY_NAME))}):\s*(?:[\[{{#]|-\s|\n[ \t]+\S+:)|^nc:", re.MULTILINE)
_YAML_SUFFIXES = (".yaml", ".yml")
_YAML_LIST = re.compile(r"(?:- .*\n+)+")
_ITEM = re.compile(r"^\s*item\s*:?\s*\{(.*?)\}", re.MULTILINE | re.DOTALL)
_FIELD = re.compile(rf"""(\w+)\s*:\s*({INDEX}|"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*')""")
_FORMS = "give a list of names, names by index, or indices by name, perhaps under `names`, `id2label` or `label2id`"


class _TextLoader(yaml.BaseLoader):
    """Builds only text, lists and dictionaries, so that `no` and `1.0` stay names."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        return _unique(self.construct_pairs(node, deep))


def document_readings(text: str, suffix: str) -> list[Reading] | None:
    """None for a file of plain lines."""
    try:
        content = _parsed(text, suffix)
    except (yaml.YAMLError, ValueError, TypeError, SyntaxError, RecursionError) as error:
        problem = " ".join(str(error).replace('in "<unicode string>", ', "at ").split())
        raise InputError(f"is not valid JSON or YAML ({problem}); mend that place") from None
    if not isinstance(content, list | dict):
        return None
    fields = content if isinstance(content, dict) else {}
    key = next((key for key in (*_BY_INDEX, *_BY_NAME) if isinstance(fields.get(key), list | dict)), None)
    stated = index_in(fields.get("nc"))
    if key is None and stated is not None and suffix in _YAML_SUFFIXES:
        raise InputError(f"says nc: {stated}, but has no list under 'names'; {_FORMS}")
    if key is None:
        return list(_readings(content))
    if stated not in (None, len(fields[key])):
        raise InputError(f"says nc: {stated}, but has {len(fields[key])} under {key!r}; make the two agree")
    return list(_readings(fields[key], key))


def _parsed(text: str, suffix: str) -> object:
    if items := _ITEM.findall(text):
        # An item's own id comes before those of its keypoints.
        return [{key: ast.literal_eval(value) for key, value in _FIELD.findall(item)[::-1]} for item in items]
    preamble = _PREAMBLE.match(text)
    if preamble:
        literal = text[preamble.end() :]
        with contextlib.suppress(ValueError):
            return json.loads(literal, object_pairs_hook=_unique, parse_float=str)
        with contextlib.suppress(ValueError, SyntaxError, TypeError):
            tree = ast.parse(literal, mode="eval").body
            if isinstance(tree, ast.Dict):
                return _unique(
                    (ast.literal_eval(key), ast.literal_eval(value))
                    for key, value in zip(tree.keys, tree.values)
                    if key
                )
            return ast.literal_eval(tree)
        if suffix == ".json" or _LITERAL.match(literal):
            return _TextLoader(literal).get_single_data()
    if suffix in _YAML_SUFFIXES or _YAML_KEY.search(text) or _YAML_LIST.fullmatch(text + "\n"):
        return _TextLoader(text).get_single_data()
    return None


def _unique(pairs: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
    """The parsers would keep the last of two entries."""
    found = {}
    for key, value in pairs:
        if key in found and (index_in(key) is not None or index_in(value) is not None):
            raise InputError(f"has the key {key!r} twice; give each class its own")
        found[key] = value
    return found


def _readings(content: list[Any] | dict[Any, Any], key: str | None = None) -> Iterator[Reading]:
    if not content:
        raise InputError(f"holds no names; {_FORMS}")
    if isinstance(content, dict):
        for entries in _directions(content, key):
            yield from numbered(entries)
        return
    numbers = [index_in(item.get("id", item.get("index"))) if isinstance(item, dict) else None for item in content]
    entries = [(number, _name(item)) for number, item in zip(numbers, content) if number is not None]
    if len(entries) == len(content):
        yield from numbered(entries)
    else:
        yield from listed(list(map(_name, content)), "its names in order")


def _directions(content: dict[Any, Any], key: str | None) -> list[list[tuple[int, str]]]:
    """From index to name, or from name to index. Names may be numbers too. A few other entries are passed over."""
    sides = [list(content.items()), [(value, name) for name, value in content.items()]]
    found = [[(number, name) for index, name in side if (number := index_in(index)) is not None] for side in sides]
    most = max(map(len, found))
    if 2 * most <= len(content):
        raise InputError(f"holds no names; {_FORMS}")
    if len(found[0]) != len(found[1]):
        chosen = [max(found, key=len)]
    elif key is not None:
        chosen = [found[key in _BY_NAME]]
    else:
        chosen = [side for side in found if is_consecutive([number for number, _ in side])] or found
        typed = [side for side in chosen if all(isinstance(name, str) for _, name in side)]
        chosen = typed or chosen
    return [[(number, _name(name)) for number, name in side] for side in chosen]


def _name(item: object) -> str:
    match item:
        case None:
            return ""
        case str() | int() | float():
            return str(item)
        case {"display_name": str(name)} | {"name": str(name)} | {"label": str(name)}:
            return name
        case [str(synset), str(name)] if re.fullmatch(r"n\d{8}", synset):  # Keras' imagenet_class_index.json
            return name
    raise InputError(f"has a {type(item).__name__} where a name belongs; {_FORMS}")
