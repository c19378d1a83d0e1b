"""netfold: an inference compiler. `load` a model, `compile` it, run the `Program`, and `verify` the answers."""

from netfold.api import compile, load, verify
from netfold.errors import (
    CompileError,
    GraphError,
    InputError,
    ModelError,
    NetfoldError,
    OptionError,
    UnsupportedError,
)
from netfold.ir import Graph
from netfold.runtime.program import Program
from netfold.verification.report import Report

__all__ = [
    "CompileError",
    "Graph",
    "GraphError",
    "InputError",
    "ModelError",
    "NetfoldError",
    "OptionError",
    "Program",
    "Report",
    "UnsupportedError",
    "compile",
    "load",
    "verify",
]
