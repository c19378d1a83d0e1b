"""Options that several commands share, each group declared once as a dataclass."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TypeAlias

import typer

import netfold as nf
from netfold import targets
from netfold.errors import OptionError

Json: TypeAlias = Annotated[bool, typer.Option("--json", help="Print the report as JSON.")]


@dataclass(frozen=True)
class ModelOptions:
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="An ONNX or .nf file, or hf://owner/repo/file.")]
    shape: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=SHAPE", help="An input's shape, as in x=1,3,224,224. May be repeated."),
    ] = None
    tensor: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Compute this tensor in place of the model's outputs. May be repeated."),
    ] = None

    @functools.cached_property
    def shapes(self) -> dict[str, tuple[int | str, ...]] | None:
        """The name may be left out where the model has one input."""
        shapes = {}
        for text in self.shape or ():
            name, _, sizes = text.rpartition("=")
            shape = parse_shape(sizes, "--shape")
            shapes[name.strip() or self._only_input()] = shape
        return shapes or None

    def load(self) -> nf.Graph:
        return nf.load(self.model, shapes=self.shapes, outputs=self.tensor or None)

    def _only_input(self) -> str:
        names = [value.name for value in nf.load(self.model, outputs=self.tensor or None).inputs]
        if len(names) != 1:
            raise OptionError(f"--shape needs an input's name, as in NAME=1,128; the model has {names}")
        return names[0]


@dataclass(frozen=True)
class CompileOptions:
    target: Annotated[str, typer.Option(metavar="|".join(targets.NAMES), help="Native code, or NumPy.")] = "cpu"
    threads: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="By default, the physical cores that may be used.")
    ] = None
    fast_math: Annotated[bool, typer.Option(help="Allow algorithms that trade a little accuracy for speed.")] = True

    def __post_init__(self) -> None:
        targets.require_known(self.target)

    def compile(self, graph: nf.Graph) -> nf.Program:
        return nf.compile(graph, self.target, threads=self.threads, fast_math=self.fast_math)


def parse_shape(text: str, option: str) -> tuple[int | str, ...]:
    """Reads `1,3,224,224`, `1x3x224x224`, `[1, 3, 224, 224]` or `batch,3,224,224`. `[]` is a scalar's shape."""
    inner = text.strip().strip("[]()").strip().removesuffix(",")
    if not inner and text.strip():
        return ()
    separator = "," if "," in inner else r"\s*[xX×*]\s*|\s+" if re.search(r"\d\s*[xX×*\s]|[xX×*]\s*\d", inner) else ","
    words = [word.strip() for word in re.split(separator, inner)]
    if not all(word.isdecimal() or word.isidentifier() for word in words):
        raise OptionError(f"{option} cannot read {text!r}: write sizes as in 1,3,224,224, with a name for a free size")
    return tuple(int(word) if word.isdecimal() else word for word in words)


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Shows typer the fields of each dataclass parameter in its place, and gathers them again for the call."""
    declared = inspect.signature(command, eval_str=True).parameters
    groups: dict[str, Any] = {
        name: parameter.annotation
        for name, parameter in declared.items()
        if dataclasses.is_dataclass(parameter.annotation)
    }
    flat = [
        member.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        for name, parameter in declared.items()
        for member in (_fields(groups[name]) if name in groups else [parameter])
    ]

    @functools.wraps(command)
    def call(**given: Any) -> None:
        gathered = {
            name: group(**{field.name: given.pop(field.name) for field in dataclasses.fields(group)})
            for name, group in groups.items()
        }
        command(**gathered, **given)

    call.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    call.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return call


def _fields(group: type) -> list[inspect.Parameter]:
    return list(inspect.signature(group, eval_str=True).parameters.values())
