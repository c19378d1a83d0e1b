"""What it takes to stand in for another library: answering to its name, and saying what is not there."""

from __future__ import annotations

import importlib
import sys
from typing import TYPE_CHECKING

from netfold.errors import OptionError

# What `install` was told, by library. A program that names a GPU has not thereby chosen netfold's gpu target.
GPU_ALLOWED: dict[str, bool] = {}


def install_as(library: str, *submodules: str, gpu: bool) -> None:
    """Makes `import library` give `netfold.compat.library` in this process."""
    names = [library, *(f"{library}.{submodule}" for submodule in submodules)]
    modules = {name: importlib.import_module(f"netfold.compat.{name}") for name in names}
    if sys.modules.get(library) not in (None, modules[library]):
        raise OptionError(
            f"the real {library} is already imported, and whatever imported it would go on using it;"
            f" call netfold.compat.{library}.install() first thing in the program"
        )
    sys.modules.update(modules)
    GPU_ALLOWED[library] = gpu


def lacking(owner: str, name: str) -> AttributeError:
    """`owner` is a dotted name that starts with the library's."""
    library = owner.partition(".")[0]
    return AttributeError(
        f"{owner} has no attribute {name!r} here: this is netfold's layer, netfold.compat.{library},"
        f" which offers only a part of {library}"
    )


class StandIn:
    """A class of such a layer."""

    __slots__ = ()

    if not TYPE_CHECKING:  # a type checker would allow every name

        def __getattr__(self, name):
            own = next(kind for kind in type(self).__mro__ if kind.__module__.startswith("netfold.compat."))
            raise lacking(f"{own.__module__.split('.')[2]}.{own.__name__}", name)
