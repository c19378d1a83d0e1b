"""Finds and loads oneDNN, and calls its C API."""

from __future__ import annotations

import ctypes
import functools
import os
import sys
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from netfold import settings
from netfold.errors import CompileError, OptionError, UnsupportedError
from netfold.system.libraries import address_of, find_library, load_library

_FILES = ("libdnnl.so.3", "libdnnl.3.dylib", "libdnnl.so", "libdnnl.dylib")
_FOLDERS = ("lib", "lib64", ".")
_VARIABLE = settings.ONEDNN_LIBRARY.variable
_MEND = f"install conda-forge's `onednn`, and set {_VARIABLE} to its prefix or its library"
_OPENMP_RUNTIME, _CPU_ENGINE = 2, 1
_INVALID_ARGUMENTS, _UNIMPLEMENTED = 2, 3


class NoImplementationError(CompileError):
    """oneDNN has nothing fit for a problem."""


class _Version(ctypes.Structure):
    _fields_ = (
        *((part, ctypes.c_int) for part in ("major", "minor", "patch")),
        ("hash", ctypes.c_char_p),
        ("cpu_runtime", ctypes.c_uint),
    )


class Handle(ctypes.c_void_p):
    """An object of oneDNN. One from `Library.create` is destroyed with its last reference."""


class Library:
    def __init__(self, path: str) -> None:
        try:
            self.functions = load_library(path)
        except OSError as error:
            raise UnsupportedError(load_failure(path, str(error))) from None
        if not hasattr(self.functions, "dnnl_version"):
            raise UnsupportedError(f"{path} is not oneDNN; {_MEND}")
        self.functions.dnnl_version.restype = ctypes.POINTER(_Version)
        version = self.functions.dnnl_version().contents
        self.version = f"{version.major}.{version.minor}.{version.patch}"
        if version.major != 3:
            raise UnsupportedError(f"the onednn target needs oneDNN 3, but {path} is {self.version}; {_MEND}")
        if version.cpu_runtime != _OPENMP_RUNTIME or not hasattr(self.functions, "GOMP_parallel"):
            raise UnsupportedError(
                f"{path} is not built for OpenMP, whose threads netfold's kernels share; {_MEND}"
                " (the build whose name starts with `omp`)"
            )
        self.functions.dnnl_primitive_desc_query_md.restype = Handle
        self.functions.dnnl_memory_desc_get_size.restype = ctypes.c_size_t
        self.engine = Handle()
        self.call("engine_create", ctypes.byref(self.engine), _CPU_ENGINE, ctypes.c_size_t(0))

    def address(self, name: str) -> int:
        """Of a function of oneDNN, or of the OpenMP library that it is linked to."""
        return address_of(self.functions, name)

    def call(self, name: str, *arguments: Any) -> None:
        status = getattr(self.functions, f"dnnl_{name}")(*arguments)
        if status:
            kind = NoImplementationError if status in (_INVALID_ARGUMENTS, _UNIMPLEMENTED) else CompileError
            raise kind(f"oneDNN's dnnl_{name} failed with status {status}")

    def create(self, kind: str, *arguments: Any, by: str | None = None) -> Handle:
        handle = Handle()
        self.call(by or f"{kind}_create", ctypes.byref(handle), *arguments)
        destroy = getattr(self.functions, f"dnnl_{kind}_destroy")
        weakref.finalize(handle, destroy, ctypes.c_void_p(handle.value)).atexit = False
        return handle

    @contextmanager
    def using(self, threads: int) -> Iterator[None]:
        """A primitive is made for the number of threads that OpenMP gives the calling thread."""
        before = self.functions.omp_get_max_threads()
        self.functions.omp_set_num_threads(threads)
        try:
            yield
        finally:
            self.functions.omp_set_num_threads(before)


def load_failure(path: str, reason: str) -> str:
    message = f"oneDNN cannot be loaded from {path}: {reason}"
    if "CXXABI" not in reason and "GLIBCXX" not in reason:
        return f"{message}; {_MEND}"
    newer = Path(path).with_name("libstdc++.so.6")
    return f"{message}. An older C++ library is loaded already; start Python with LD_PRELOAD={newer}"


def _under(prefix: str) -> Path | None:
    files = (Path(prefix, folder, name) for name in _FILES for folder in _FOLDERS)
    return next((file.absolute() for file in files if file.is_file()), None)


def _find(named: str | None) -> str:
    if named:
        file = Path(named).absolute() if Path(named).is_file() else _under(named)
        if file is None:
            raise OptionError(f"{_VARIABLE} is {named!r}, which is neither a library nor a prefix with {_FILES[0]}")
        return str(file)
    prefixes = filter(None, (sys.prefix, os.environ.get("CONDA_PREFIX")))
    found = next(filter(None, map(_under, prefixes)), None) or find_library("dnnl")
    if found is None:
        raise UnsupportedError(f"the onednn target needs oneDNN 3, and none was found; {_MEND}")
    return str(found)


@functools.cache
def _loaded(named: str | None) -> Library:
    return Library(_find(named))


def library() -> Library:
    return _loaded(settings.ONEDNN_LIBRARY.read())
