"""Each op case runs in some twenty ways. A run takes a few of them for each case, chosen by the commit."""

import hashlib
import subprocess

import pytest

WAYS_FOR_EACH_CASE = 3


def pytest_addoption(parser):
    parser.addoption("--rotation", help="`all` for every way of every op case, or a seed in place of the commit.")


def _seed(config):
    commit = subprocess.run("git rev-parse HEAD", shell=True, cwd=config.rootpath, capture_output=True, text=True)
    return config.getoption("rotation") or commit.stdout[:12] or "0"


def pytest_terminal_summary(terminalreporter, exitstatus, config):
    if exitstatus == pytest.ExitCode.TESTS_FAILED:
        terminalreporter.write_line(f"The ways of the op cases were those of --rotation {_seed(config)}")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    """A test that is marked `rotates` is one way of the case in its parameter `name`."""
    if (seed := _seed(config)) == "all":
        return
    ways = {}
    for item in items:
        if item.get_closest_marker("rotates"):
            ways.setdefault(item.callspec.params["name"], []).append(item)

    def rank(item):
        return hashlib.sha256(f"{seed} {item.nodeid}".encode()).digest()

    resting = {item for own in ways.values() for item in sorted(own, key=rank)[WAYS_FOR_EACH_CASE:]}
    config.hook.pytest_deselected(items=list(resting))
    items[:] = [item for item in items if item not in resting]
