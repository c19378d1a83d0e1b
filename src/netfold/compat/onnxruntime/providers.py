"""Execution providers. They are netfold's cpu target, and on request its gpu target, where that has a device."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from netfold.compat.standing_in import GPU_ALLOWED
from netfold.errors import OptionError
from netfold.targets.gpu import devices

Providers: TypeAlias = Sequence[str | tuple[str, Mapping[Any, Any]]] | None
ProviderOptions: TypeAlias = Sequence[Mapping[Any, Any]] | None

CPU = "CPUExecutionProvider"
_ON_GPU = {"cuda": ("CUDAExecutionProvider",), "hip": ("MIGraphXExecutionProvider", "ROCMExecutionProvider")}


class ProviderError(OptionError, ValueError):
    """ONNX Runtime raises ValueError for these."""


def get_available_providers() -> list[str]:
    return [*_ON_GPU.get(_backend() or "", ()), CPU]


def get_all_providers() -> list[str]:
    return get_available_providers()


def get_device() -> str:
    return "GPU" if _backend() else "CPU"


def chosen_provider(providers: Providers, options: ProviderOptions) -> str:
    """The first that is there. Warns the caller's caller of each one that is not, and of a choice among GPUs."""
    if providers is None:
        return CPU
    if not isinstance(providers, Sequence):
        raise ProviderError(f"providers must be a list, as in [{CPU!r}], not {providers!r}")
    listed = [providers] if isinstance(providers, str) else providers
    if options is not None and len(options) != len(listed):
        raise ProviderError(f"there are {len(listed)} providers, but provider_options has {len(options)} entries")
    names = list(map(_name, listed))
    available = [CPU] if set(names) <= {CPU} else get_available_providers()
    chosen = next((name for name in names if name in available), CPU)
    for name in dict.fromkeys(names):
        if name not in available:
            # Programs filter ONNX Runtime's warning by these first words.
            start = f"Specified provider {name!r} is not in available provider names."
            could_be = not GPU_ALLOWED.get("onnxruntime") and any(name in each for each in _ON_GPU.values())
            mend = "; netfold.compat.onnxruntime.install(gpu=True) offers its gpu target" if could_be else ""
            warnings.warn(f"{start} netfold runs this model as {chosen!r}{mend}", stacklevel=3)
    if chosen != CPU:
        place = names.index(chosen)
        entry = listed[place]
        own = (options[place] if options else {}) if isinstance(entry, str) else entry[1]
        if str(own.get("device_id", 0)) != "0":
            warnings.warn("netfold does not honour device_id; it takes PyTorch's current device", stacklevel=3)
    return chosen


def _backend() -> str | None:
    return devices.real_backend() if GPU_ALLOWED.get("onnxruntime") else None


def _name(provider: object) -> str:
    match provider:
        case str(name) | (str(name), Mapping()):
            return name
    raise ProviderError(f"a provider must be a name, or a name with a dict of options, not {provider!r}")
