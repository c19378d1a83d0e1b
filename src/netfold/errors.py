"""Everything that a user can get wrong is reported as one of these."""

from collections.abc import Iterator
from contextlib import contextmanager


class NetfoldError(Exception):
    """The base of every error that netfold raises on purpose."""


class ModelError(NetfoldError):
    """The model cannot be read, or breaks its format's rules."""


class GraphError(ModelError):
    """The operands of an op do not fit it, or a graph is malformed."""


class UnsupportedError(NetfoldError):
    """The model is valid, but needs something that netfold or the chosen target lacks."""


class LimitError(UnsupportedError):
    """The model, or a run of it, asks for more than `netfold.limits` allows or the machine has."""


class InputError(NetfoldError):
    """A feed is missing, unknown, or of the wrong type, shape or value."""


class GuardError(InputError):
    """The sizes fed break a condition that the graph was built on."""


class OptionError(NetfoldError):
    """An argument or a setting has a value that makes no sense."""


class CompileError(NetfoldError):
    """netfold failed to make a correct program from a valid graph."""


@contextmanager
def about(subject: str, kind: type[NetfoldError] | tuple[type[NetfoldError], ...] = NetfoldError) -> Iterator[None]:
    """Starts the message of an error of `kind` with what it is about."""
    try:
        yield
    except kind as error:
        error.args = (f"{subject}: {error}",)
        raise
