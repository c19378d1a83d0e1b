"""TensorFlow without its logs and warnings, and its failures in one line."""

from __future__ import annotations

import logging
import os
import re
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from netfold.errors import ModelError, NetfoldError

_LONGEST_REASON = 400
_STDERR = 2
_TURN = threading.RLock()  # what is silenced belongs to the whole process


@contextmanager
def quietly(failure: str, kind: type[NetfoldError] = ModelError) -> Iterator[None]:
    """Whatever TensorFlow raises becomes an error of `kind` that starts with `failure`."""
    with _TURN, _without_native_logs(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        disabled = logging.root.manager.disable
        logging.disable(logging.CRITICAL)
        try:
            yield
        except NetfoldError:
            raise
        except Exception as error:
            reason = " ".join(re.sub(r"\x1b\[\d+m", "", str(error)).split()) or type(error).__name__
            raise kind(f"{failure}: {reason[:_LONGEST_REASON]}") from error
        finally:
            logging.disable(disabled)


@contextmanager
def _without_native_logs() -> Iterator[None]:
    """TensorFlow's C++ writes some lines to the descriptor whatever its log level is."""
    try:
        kept = os.dup(_STDERR)
    except OSError:  # it is closed
        yield
        return
    try:
        with suppress(AttributeError, OSError, ValueError):
            sys.stderr.flush()
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), _STDERR)
        yield
    finally:
        os.dup2(kept, _STDERR)
        os.close(kept)
