"""What the importers' layers share: the inputs that decide the shape of a result, and errors that name the layer."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

from netfold import limits
from netfold.errors import GraphError, ModelError, NetfoldError, UnsupportedError, about
from netfold.importers.signature import Shapes, as_size
from netfold.ir import Dim, Expr, Shape, Value, dims, dtypes, format_shape, require
from netfold.ops import Cast
from netfold.ops.constants import constant_array, size_array

_signature = cache(inspect.signature)


class UnknownStructureError(UnsupportedError):
    """The shape of a layer's result depends on `values`, or else on symbolic sizes. ONNX's layers wait for the run."""

    def __init__(self, message: str, *values: Value | None) -> None:
        super().__init__(message)
        self.values = tuple(value for value in values if value is not None)


class DeclinedError(UnsupportedError):
    """A converter leaves its op to the source's own decomposition. Where there is none, the message is the error."""


@contextmanager
def converting(layer: str) -> Iterator[None]:
    """A converter may trust its file, since whatever does not fit ends as an error that names the layer."""
    with about(layer):
        try:
            yield
        except (ArithmeticError, IndexError, ValueError) as error:
            raise ModelError(f"its inputs and attributes do not fit: {error}") from error


def takes(convert: Callable[..., Any], *operands: Any, **keywords: Any) -> bool:
    """Whether a converter has parameters for these, after the builder and the layer."""
    try:
        _signature(convert).bind(None, None, *operands, **keywords)
    except TypeError:
        return False
    return True


def known_numbers(value: Value) -> tuple[Any, ...] | None:
    """The elements, of which some may be symbolic sizes, if they are known at compile time."""
    array = constant_array(value)
    if array is None:
        converted = isinstance(value.op, Cast) and value.dtype in (dtypes.FLOAT32, dtypes.FLOAT64)
        array = size_array(value.operands[0] if converted else value)
    return None if array is None else tuple(array.ravel().tolist())


class StructuredLayer:
    """`structure` holds the inputs that decide the shape of the result. An attribute may stand in for one of them."""

    def __init__(self, structure: Mapping[str, Value], read: Callable[[Value, bool], Shape | None]) -> None:
        self._structure, self._read = structure, read

    def _stated(self, name: str, default: Sequence[float] | None) -> tuple[Any, ...]:
        """The numbers of an attribute."""
        raise NotImplementedError

    def numbers(self, name: str, default: Sequence[float] | None = None) -> tuple[Any, ...]:
        """The elements of the input or attribute `name`, some of which may be symbolic sizes."""
        if name not in self._structure:
            return self._stated(name, default)
        limits.PARTS.require(dims.bounds(self._structure[name].type.size)[0], f"its input {name!r}")
        if (numbers := known_numbers(self._structure[name])) is None:
            raise self.unknown(name)
        return numbers

    def sizes(self, name: str, default: Sequence[int] | None = None) -> Shape:
        numbers = self.numbers(name, default)
        whole = all(isinstance(number, int | Expr) or number.is_integer() for number in numbers)
        require(whole, f"its {name} must be integers, not {list(numbers)}")
        return tuple(number if isinstance(number, Expr) else int(number) for number in numbers)

    def measured(self, name: str, signed: bool = False) -> Shape:
        """Like `sizes`, but an element that only the run can tell is a symbol: a size, or if `signed` any int64."""
        try:
            return self.sizes(name)
        except UnknownStructureError:
            if (sizes := self._read(self._structure[name], signed)) is None:
                raise
            return sizes

    def integers(self, name: str, default: Sequence[int] | None = None) -> tuple[int, ...]:
        return tuple(self.fixed(name, size) for size in self.sizes(name, default))

    def integer(self, name: str, default: int | None = None) -> int:
        found = self.integers(name, None if default is None else [default])
        require(len(found) == 1, f"its {name} must be one integer, not {list(found)}")
        return found[0]

    def floats(self, name: str, default: Sequence[float] | None = None) -> tuple[float, ...]:
        return tuple(float(self.fixed(name, number)) for number in self.numbers(name, default))

    def fixed(self, name: str, size: Dim) -> int:
        """`size`, which comes from the input `name` and must not be symbolic."""
        if isinstance(size, Expr):
            message = f"its {name!r} must be a fixed number, but is {size}; fix the sizes with --shape"
            raise UnknownStructureError(message, self._structure.get(name))
        return size

    def unknown(self, name: str) -> UnknownStructureError:
        message = f"its input {name!r} decides the shape of the result, but is known only at run time"
        return UnknownStructureError(message, self._structure.get(name))


@contextmanager
def importing(model: object, shapes: Shapes | None) -> Iterator[None]:
    """Errors name the model, and the shapes that it may have failed to follow."""
    try:
        yield
    except NetfoldError as error:
        kind, message = (
            UnsupportedError if isinstance(error, UnknownStructureError) else type(error),
            f"{model}: {error}",
        )
        if shapes and (isinstance(error, GraphError) or (isinstance(error, ModelError) and "export" in str(error))):
            given = ", ".join(f"{name}={format_shape(map(as_size, shape))}" for name, shape in shapes.items())
            message += f". The model cannot follow the shapes {given}"
        raise kind(message) from error.__cause__
