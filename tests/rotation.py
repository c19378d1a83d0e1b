"""Each op case runs in some twenty ways. A run takes a share of the tests that rotate, chosen by the commit."""

import hashlib
import math
import subprocess

import pytest

ONE_IN = 6


def pytest_addoption(parser):
    parser.addoption("--rotation", help="`all` for every test that rotates, or a seed in place of the commit.")


def _seed(config):
    commit = subprocess.run("git rev-parse HEAD", shell=True, cwd=config.rootpath, capture_output=True, text=True)
    return config.getoption("rotation") or commit.stdout[:12] or "0"


def pytest_terminal_summary(terminalreporter, exitstatus, config):
    if exitstatus == pytest.ExitCode.TESTS_FAILED:
        terminalreporter.write_line(f"The tests that rotate were those of --rotation {_seed(config)}")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    """Of a function marked `rotates(one_in=N)`, every Nth test runs, and at least one."""
    if (seed := _seed(config)) == "all":
        return
    functions, resting = {}, set()
    for item in items:
        if marker := item.get_closest_marker("rotates"):
            functions.setdefault((item.function, marker.kwargs.get("one_in", ONE_IN)), []).append(item)
    for (_, one_in), tests in functions.items():
        tests.sort(key=lambda item: hashlib.sha256(f"{seed} {item.nodeid}".encode()).digest())
        resting.update(tests[math.ceil(len(tests) / one_in) :])
    config.hook.pytest_deselected(items=list(resting))
    items[:] = [item for item in items if item not in resting]
