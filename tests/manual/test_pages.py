"""The manual has every command, option and setting, and its links lead somewhere."""

import inspect
import re

import pytest
import typer

import netfold as nf
from netfold import settings
from netfold.cli.app import app
from tests.manual.pages import PAGES, prose, text_of

COMMANDS = typer.main.get_command(app).commands


def anchors(name):
    headings = re.findall(r"^#+ (.*)", prose(name), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def links(name):
    return [link for link in re.findall(r"\]\(([^)]+)\)", re.sub(r"`[^`]*`", "", prose(name))) if "://" not in link]


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for link in links(page):
        file, _, anchor = link.partition("#")
        target = PAGES[page].parent / file if file else PAGES[page]
        assert target.exists() and (not anchor or anchor in anchors(target.name)), link


def test_the_index_has_every_page():
    assert PAGES.keys() - {link.partition("#")[0] for link in links("index.md")} == {"README.md", "index.md"}


@pytest.mark.parametrize("command", COMMANDS)
def test_every_option_is_described(command):
    text = "".join(map(text_of, ["cli.md", *{"serve": ["frigate.md"], "batch": ["batch.md"]}.get(command, [])]))
    written = set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", text))
    assert f"## `{command}`" in text
    for option in COMMANDS[command].params:
        assert option.param_type_name == "argument" or written & {*option.opts, *option.secondary_opts}, option.opts


@pytest.mark.parametrize("function", [nf.load, nf.compile, nf.verify, nf.export, nf.quantize])
def test_every_keyword_is_described(function):
    assert all(re.search(rf"\b{name}\b", text_of("api.md")) for name in inspect.signature(function).parameters)


def test_every_setting_is_described():
    variables = [each.variable for each in vars(settings).values() if isinstance(each, settings.Setting)]
    assert variables and all(f"`{variable}`" in text_of("cli.md") for variable in variables)
