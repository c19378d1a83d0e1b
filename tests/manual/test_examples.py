"""Runs the manual's examples as they are written, a page at a time, on small stand-ins for the files that they name."""

import os
import re
import shlex
import subprocess
import sys
import tomllib

import pytest
import typer

from netfold.cli import main
from netfold.cli.app import app
from tests.library.linking import execute, link
from tests.manual.pages import PAGES, ROOT, blocks, text_of
from tests.manual.stand_ins import provide

pytestmark = pytest.mark.full

# These start servers, reach a cluster or need a downloaded model. Other tests do those things; here they are parsed.
ONLY_PARSED = ("netfold serve", "--ray", "hf://", "--target onednn", "examples.generate")
SETTING_UP = ("pip install ", "make ", "micromamba create ", "export ")


def having(language):
    return [name for name in PAGES if blocks(name, language) and name != "tutorial.md"]  # it has its own test


@pytest.mark.parametrize("page", having("python"))
def test_python(page, tmp_path):
    script = "\n".join(blocks(page, "python"))
    provide(script, tmp_path)
    settings = {"TRITON_INTERPRET": "1"} if page == "gpu.md" else {}
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env=os.environ | settings, capture_output=True, text=True
    )
    assert done.returncode == 0 and "MISMATCH" not in done.stdout, done.stdout + done.stderr


@pytest.mark.parametrize("page", having("sh"))
def test_commands(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for line in "".join(blocks(page, "sh")).splitlines():
        words = shlex.split(line, comments=True)
        if line.startswith(SETTING_UP):
            check_setting_up(line, words)
        elif any(mark in line for mark in ONLY_PARSED):
            parse(words)
        elif line.startswith("cd lib && cc "):
            link("raspberry-pi-5", tmp_path / "lib", *words[4 : words.index("-o")])
            assert execute("raspberry-pi-5", tmp_path / "lib").stdout.startswith("logits: ")
        else:
            provide(line, tmp_path)
            assert words[0] == "netfold" and main(words[1:]) == 0, line


def check_setting_up(line, words):
    if words[0] == "make":
        assert re.search(rf"^{words[1]}:", (ROOT / "Makefile").read_text(), re.MULTILINE), line
    if words[0] == "pip":
        extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
        assert set(re.findall(r"\w+", line.partition("extras:")[2])) <= extras.keys(), line


def parse(words):
    if words[0] == "netfold":
        typer.main.get_command(app).commands[words[1]].make_context(words[1], words[2:])
    else:
        source = (ROOT / f"{words[2].replace('.', '/')}.py").read_text()
        assert all(f'"{word}"' in source for word in words if word.startswith("--"))


def test_c(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (example,) = blocks("c-library.md", "c")
    provide("model.onnx", tmp_path)
    assert main(["build", "model.onnx", "--shape", "1,3,224,224", "-o", "."]) == 0
    header, _, body = example.partition("\n")
    arrays = "static float image[MODEL_INPUT0_ELEMENTS], scores[MODEL_OUTPUT0_ELEMENTS];"
    source = f"#include <stdio.h>\n#include <stdlib.h>\n{header}\n{arrays}\nint main(void) {{{body}return status;}}\n"
    (tmp_path / "example.c").write_text(source)
    link("native", tmp_path, "example.c", "model.o")
    assert execute("native", tmp_path).returncode == 0


def test_no_example_is_in_a_language_that_is_not_run():
    opening = {fence for name in PAGES for fence in re.findall(r"^```(\w*)$", text_of(name), re.MULTILINE)[::2]}
    assert opening <= {"python", "sh", "c", "text", "json", "yaml"}
