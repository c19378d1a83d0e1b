"""ONNX Runtime's Python interface, served by netfold. `install()` makes `import onnxruntime` give this module."""

from __future__ import annotations

from netfold.compat.onnxruntime import capi
from netfold.compat.onnxruntime.options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from netfold.compat.onnxruntime.providers import get_all_providers, get_available_providers, get_device
from netfold.compat.onnxruntime.session import InferenceSession
from netfold.compat.onnxruntime.values import ModelMetadata, NodeArg, OrtValue
from netfold.compat.standing_in import install_as, lacking

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "capi",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_version_string",
    "install",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
]

# The release whose interface this follows. It has no suffix, since programs split it into integers.
__version__ = "1.32.0"


def install(*, gpu: bool = False) -> None:
    """From now on, `import onnxruntime` gives this module. Raises OptionError if the real one is already imported.

    Only with `gpu` is netfold's gpu target offered as a provider.
    """
    install_as("onnxruntime", "capi", "capi.onnxruntime_pybind11_state", gpu=gpu)


def get_version_string() -> str:
    return __version__


def get_build_info() -> str:
    return f"netfold, with the interface of ONNX Runtime {__version__}"


def disable_telemetry_events() -> None:
    """netfold has no telemetry."""


def enable_telemetry_events() -> None:
    """netfold has no telemetry."""


def set_default_logger_severity(severity: int, /) -> None:
    """netfold writes no log."""


def set_default_logger_verbosity(verbosity: int, /) -> None:
    """netfold writes no log."""


def __getattr__(name: str) -> object:
    raise lacking("onnxruntime", name)
