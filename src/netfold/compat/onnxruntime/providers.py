"""Execution providers. There is one, and it is netfold's cpu target."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from netfold.errors import OptionError

Providers: TypeAlias = Sequence[str | tuple[str, Mapping[Any, Any]]] | None
ProviderOptions: TypeAlias = Sequence[Mapping[Any, Any]] | None

CPU = "CPUExecutionProvider"


class ProviderError(OptionError, ValueError):
    """ONNX Runtime raises ValueError for these."""


def get_available_providers() -> list[str]:
    return [CPU]


def get_all_providers() -> list[str]:
    return [CPU]


def get_device() -> str:
    return "CPU"


def check_providers(providers: Providers, options: ProviderOptions) -> None:
    """Warns the caller's caller of each one that is not there. The CPU provider's options only tune its allocator."""
    if providers is None:
        return
    if not isinstance(providers, Sequence):
        raise ProviderError(f"providers must be a list, as in [{CPU!r}], not {providers!r}")
    listed = [providers] if isinstance(providers, str) else providers
    if options is not None and len(options) != len(listed):
        raise ProviderError(f"there are {len(listed)} providers, but provider_options has {len(options)} entries")
    for name in dict.fromkeys(map(_name, listed)):
        if name != CPU:
            # Programs filter ONNX Runtime's warning by these first words.
            start = f"Specified provider {name!r} is not in available provider names."
            warnings.warn(f"{start} netfold runs this model as {CPU!r}", stacklevel=3)


def _name(provider: object) -> str:
    match provider:
        case str(name) | (str(name), Mapping()):
            return name
    raise ProviderError(f"a provider must be a name, or a name with a dict of options, not {provider!r}")
