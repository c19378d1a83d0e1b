"""TensorFlow without its logs and warnings, and its failures in one line."""

from __future__ import annotations

import logging
import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from netfold.errors import ModelError, NetfoldError
from netfold.system.files import without_native_logs

_LONGEST_REASON = 400
_TURN = threading.RLock()  # what is silenced belongs to the whole process


@contextmanager
def quietly(failure: str, kind: type[NetfoldError] = ModelError) -> Iterator[None]:
    """Whatever TensorFlow raises becomes an error of `kind` that starts with `failure`."""
    with _TURN, without_native_logs(), warnings.catch_warnings():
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
