"""A oneDNN that cannot be used fails with the reason and the mend. None of this needs the real library."""

import ctypes
import ctypes.util
import sys
from types import SimpleNamespace

import pytest

import netfold as nf
from netfold import ops, settings
from netfold.errors import OptionError, UnsupportedError
from netfold.targets.onednn import library


def compile_with(monkeypatch, named):
    monkeypatch.setenv(settings.ONEDNN_LIBRARY.variable, str(named))
    b = ops.GraphBuilder()
    nf.compile(b.finish({"y": b.add(b.input("x", "float32", (3,)), 1)}), "onednn")


@pytest.fixture
def prefix(tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib" / "libdnnl.so.3").write_text("no library")
    return tmp_path


def opening(monkeypatch, open_library):
    """Only netfold's search for oneDNN meets the stand-in."""
    monkeypatch.setattr(library, "load_library", open_library)


def test_none_is_found(monkeypatch, tmp_path):
    monkeypatch.setattr(ctypes.util, "find_library", lambda name: None)
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    monkeypatch.delenv("CONDA_PREFIX", raising=False)
    with pytest.raises(UnsupportedError, match=r"none was found.*NETFOLD_ONEDNN"):
        compile_with(monkeypatch, "")


def test_the_setting_names_nothing(monkeypatch, tmp_path):
    with pytest.raises(OptionError, match=r"NETFOLD_ONEDNN.*neither a library nor a prefix"):
        compile_with(monkeypatch, tmp_path)


def test_a_broken_file_in_the_conda_prefix(monkeypatch, prefix):
    monkeypatch.setattr(sys, "prefix", str(prefix / "python"))
    monkeypatch.setenv("CONDA_PREFIX", str(prefix))
    with pytest.raises(UnsupportedError, match=f"cannot be loaded from {prefix}/lib/libdnnl.so.3"):
        compile_with(monkeypatch, "")


def test_an_old_cxx_library_names_the_preload(monkeypatch, prefix):
    def fail(path):
        raise OSError("version `CXXABI_1.3.15' not found")

    opening(monkeypatch, fail)
    with pytest.raises(UnsupportedError) as caught:
        compile_with(monkeypatch, prefix)
    assert f"LD_PRELOAD={prefix}/lib/libstdc++.so.6" in str(caught.value)


@pytest.mark.parametrize(("major", "runtime", "reason"), [(2, 2, "is 2.6.3"), (4, 2, "is 4.6.3"), (3, 4, "OpenMP")])
def test_another_version_or_threading(monkeypatch, prefix, major, runtime, reason):
    version = SimpleNamespace(contents=SimpleNamespace(major=major, minor=6, patch=3, cpu_runtime=runtime))
    opening(monkeypatch, lambda path: SimpleNamespace(dnnl_version=lambda: version, GOMP_parallel=None))
    with pytest.raises(UnsupportedError, match=reason):
        compile_with(monkeypatch, prefix)


def test_another_library(monkeypatch, prefix):
    opening(monkeypatch, lambda path: SimpleNamespace())
    with pytest.raises(UnsupportedError, match="is not oneDNN"):
        compile_with(monkeypatch, prefix)
