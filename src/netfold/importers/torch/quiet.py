"""PyTorch's tracing without its logs and warnings, and its failures in one line."""

from __future__ import annotations

import io
import logging
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr

from netfold.errors import ModelError, NetfoldError

_LONGEST_REASON = 400
_MENDS = {
    "data-dependent": "Python cannot branch on a tensor's values in an export; use torch.cond or torch.where",
    "scalar types: Long": "give that input an integer type, with example_inputs or as in --shape [1,8]i64",
    "specialized it to be": "the model works for only one value of that size, so leave it fixed",
}


@contextmanager
def quietly(failure: str) -> Iterator[None]:
    """Whatever PyTorch or the user's module raises becomes a ModelError that starts with `failure`."""
    disabled = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(), redirect_stderr(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    except NetfoldError:
        raise
    except Exception as error:
        raise ModelError(f"{failure}: {_first_reason(error)}") from error
    finally:
        logging.disable(disabled)


def _first_reason(error: Exception) -> str:
    lines = [line.strip(" -") for line in str(error).splitlines() if line.strip()] or [type(error).__name__]
    is_heading = len(lines) > 1 and re.search(r":$|^Constraints violated", lines[0])
    reason = lines[-1] if "TorchScript interpreter" in lines[0] else lines[1 if is_heading else 0]
    mends = [mend for sign, mend in _MENDS.items() if sign in reason]
    return "; ".join([reason[:_LONGEST_REASON].rstrip("."), *mends])
