"""A user's installation: outside the checkout, with the core dependencies alone and no C compiler."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.full
ROOT = Path(__file__).parents[1]


def call(*command, **keywords):
    done = subprocess.run(command, capture_output=True, text=True, **keywords)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def built_wheel(folder):
    """By way of the source distribution, so that a file missing from either shows."""
    call(sys.executable, "-m", "build", "--outdir", folder, ROOT)
    (wheel,) = folder.glob("*.whl")
    return wheel


def git_url(folder):
    return f"git+{ROOT.as_uri()}"


@pytest.mark.rotates(one_in=2)
@pytest.mark.parametrize("make_requirement", [built_wheel, git_url])
def test_the_demo_works_where_netfold_is_installed(make_requirement, tmp_path):
    programs = tmp_path / "venv" / "bin"
    call(sys.executable, "-m", "venv", programs.parent)
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    call(
        programs / "python", "-m", "pip", "install", "--no-compile", make_requirement(tmp_path / "dist"), env=inherited
    )

    bare = {"cwd": tmp_path, "env": {"PATH": str(programs), "HOME": str(tmp_path)}}
    assert not any(shutil.which(compiler, path=programs) for compiler in ("cc", "gcc", "clang", "ld"))
    package = Path(call("python", "-c", "import netfold; print(netfold.__file__)", **bare).strip()).parent
    assert package.is_relative_to(tmp_path)
    assert (package / "py.typed").exists()
    assert "netfold run" in call("netfold", "demo", **bare)
