"""Starting a Ray instance that keeps to this machine, or joining one that runs."""

from __future__ import annotations

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from unittest import mock

from netfold.errors import NetfoldError, OptionError

_LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "[::1]")
# Despite its name, Ray reads this on Linux too. With 0, a node takes the loopback address and listens only there.
# Otherwise it finds its address by opening a socket towards a public name server.
_CLUSTER_SWITCH = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"


@contextmanager
def ray_instance(address: str, cpus: int) -> Iterator[None]:
    """`address` is HOST:PORT, "auto", "local" for a new instance with `cpus`, or "" to find or else start one.

    An instance that is started here is stopped at the end. One that the caller has already joined is left alone.
    """
    with ExitStack() as stack:
        stack.enter_context(mock.patch.dict(os.environ, RAY_USAGE_STATS_ENABLED="0"))
        stack.enter_context(redirect_stdout(sys.stderr))  # Ray tells of lost workers there, which would spoil a report
        os.environ.setdefault("RAY_BACKEND_LOG_LEVEL", "fatal")  # Ray Data's own use of actors is logged as an error
        import ray

        if not ray.is_initialized():
            address = address or _running_address() or "local"
            if "://" in address:
                raise OptionError(f"Ray Data cannot run through {address}; start the batch on a node, with HOST:PORT")
            if address == "local" or address.rpartition(":")[0] in _LOOPBACK_HOSTS:
                os.environ[_CLUSTER_SWITCH] = "0"
                stack.enter_context(mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False))
            stack.callback(ray.shutdown)
            _connect(address, cpus)
        yield


def _running_address() -> str | None:
    """Where `ray.init()` would look: Ray's variable, and then the note that `ray start` leaves."""
    from ray._private.utils import read_ray_address

    return os.environ.get("RAY_ADDRESS") or read_ray_address() or None


def _connect(address: str, cpus: int) -> None:
    import ray

    quiet = {"logging_level": logging.ERROR, "log_to_driver": False}
    try:
        if address != "local":
            ray.init(address, **quiet)
            return
        # Without the dashboard and with statistics off, Ray still starts its API server, whose one remaining task
        # is to ask the metadata addresses of three clouds where it is. No setting prevents that.
        # Looking for TPUs may ask one too, unless their number is given.
        with mock.patch("ray._private.services.start_api_server", return_value=("", None)):
            ray.init("local", num_cpus=cpus, num_gpus=0, resources={"TPU": 0}, include_dashboard=False, **quiet)
    except (OSError, RuntimeError, ValueError) as error:
        failure = "Ray could not be started" if address == "local" else f"Ray at {address} could not be joined"
        raise NetfoldError(f"{failure}: {error}") from error
