"""A problem at given sizes becomes a primitive, with reorders around it where its layouts are not the views'."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from netfold.ir import Array, Dim
from netfold.system.memory import aligned, aligned_bytes
from netfold.targets.onednn.calls import ABSOLUTE, IN_ORDER, Argument, Execution, record_of
from netfold.targets.onednn.library import Handle, Library, NoImplementationError
from netfold.targets.onednn.problems import RESULT, SCRATCHPAD, SOURCE, Eltwise, Layout, Problem, Tensor

Size = Callable[[Dim], int]

_FLOAT32, _ANY_FORMAT, _USERS_SCRATCHPAD, _STRICT_MATH, _MOST_AXES = 3, 1, 1, 0, 12
_QUERY_NAME, _QUERY_ARGUMENT = 8, 255
_MOST_ELEMENTS = 1 << 29  # some of oneDNN's kernels hold byte offsets in 32 bits


class _ExecutionArgument(ctypes.Structure):
    _fields_ = (("role", ctypes.c_int), ("memory", ctypes.c_void_p))


@dataclass(frozen=True)
class Prepared:
    """`record` is what `PrimitiveCall` reads. It points into `executions`, and into the weights of its `Primitive`."""

    implementation: str
    record: Array
    scratch_bytes: int
    executions: tuple[Execution, ...]


def _dims(sizes: Iterable[int]) -> Any:
    return (ctypes.c_int64 * _MOST_AXES)(*sizes)


class Primitive:
    """A problem for all sizes. Its constants are reordered once for each layout that oneDNN asks for."""

    def __init__(self, library: Library, problem: Problem) -> None:
        self.library, self.problem = library, problem
        self.constants = {tensor: array for tensor in problem.tensors if (array := tensor.view.array()) is not None}
        self.variables = [tensor for tensor in problem.tensors if tensor not in self.constants]
        self._packed: dict[Tensor, list[tuple[Handle, Array]]] = {tensor: [] for tensor in self.constants}
        self._sizes = tuple(
            dict.fromkeys(size for tensor in self.variables for size in (*tensor.view.shape, *tensor.view.strides))
        )
        self._last: tuple[object, Prepared] | None = None

    def prepare(self, size: Size, threads: int) -> Prepared:
        """Raises `NoImplementationError` where oneDNN has none, or only a slow reference."""
        paddings = (item for items in self.problem.parameters if isinstance(items, tuple) for item in items)
        key, last = (threads, *map(size, (*self._sizes, *paddings))), self._last
        if last is None or last[0] != key:
            with self.library.using(threads):
                last = self._last = key, self._prepare(size)
        return last[1]

    def _prepare(self, size: Size) -> Prepared:
        if not all(0 <= size(amount) <= most for amount, most in self.problem.limits):
            raise NoImplementationError("a size is beyond what oneDNN computes as netfold does")
        lying = {tensor: self._memory(tensor, Layout.STRIDED, size) for tensor in self.problem.tensors}
        description = self._describe({tensor: self._memory(tensor, tensor.layout, size) for tensor in lying}, size)
        name = ctypes.c_char_p()
        self.library.call("primitive_desc_query", description, _QUERY_NAME, 0, ctypes.byref(name))
        implementation = (name.value or b"").decode()
        if implementation.startswith(("ref", "simple")) or "+ref" in implementation:
            raise NoImplementationError(f"oneDNN has only {implementation}")

        scratch_bytes, scratch_slot = 0, len(self.variables)

        def in_scratch(role: int, memory: Handle) -> Argument:
            nonlocal scratch_bytes
            start, scratch_bytes = scratch_bytes, scratch_bytes + aligned(self._bytes(memory))
            return Argument(role, memory, scratch_slot, start)

        def execution(description: Handle, *arguments: Argument) -> Execution:
            pad = self._wanted(description, SCRATCHPAD)
            pads = [in_scratch(SCRATCHPAD, pad)] if self._bytes(pad) else []
            return Execution(self.library.create("primitive", description), (*arguments, *pads))

        def reorder(source: Argument, target: Argument) -> Execution:
            description = self._reorder(source.memory, target.memory, self._attributes())
            return execution(description, source._replace(role=SOURCE), target._replace(role=RESULT))

        before, arguments, after = [], [], []
        for tensor, memory in lying.items():
            wanted = self._wanted(description, tensor.role)
            if tensor in self.constants:
                arguments.append(Argument(tensor.role, wanted, ABSOLUTE, self._pack(tensor, memory, wanted)))
                continue
            own = Argument(tensor.role, memory, self.variables.index(tensor), 0)
            if self._equal(memory, wanted):
                arguments.append(own._replace(memory=wanted))
                continue
            arguments.append(in_scratch(tensor.role, wanted))
            if tensor.role == RESULT:
                after.append(reorder(arguments[-1], own))
            else:
                before.append(reorder(own, arguments[-1]))
        executions = (*before, execution(description, *arguments), *after)
        implementation = " > ".join(["reorder"] * len(before) + [implementation] + ["reorder"] * len(after))
        return Prepared(implementation, record_of(self.library, executions), scratch_bytes, executions)

    def _memory(self, tensor: Tensor, layout: Layout, size: Size) -> Handle:
        shape = [size(count) for count in tensor.view.shape]
        if min(shape) < 1 or len(shape) > _MOST_AXES or math.prod(shape) >= _MOST_ELEMENTS:
            raise NoImplementationError("a tensor is empty or too large")
        head = len(shape), _dims(shape), _FLOAT32
        if layout is Layout.CHOSEN:
            return self.library.create("memory_desc", *head, _ANY_FORMAT, by="memory_desc_create_with_tag")
        strides = _strides(shape, [size(stride) for stride in tensor.view.strides]) if layout is Layout.STRIDED else ()
        given = _dims(strides) if strides else None
        return self.library.create("memory_desc", *head, given, by="memory_desc_create_with_strides")

    def _attributes(self) -> Handle:
        """The scratchpad is part of each run's arena, so that threads can share a primitive."""
        attributes = self.library.create("primitive_attr")
        self.library.call("primitive_attr_set_scratchpad_mode", attributes, _USERS_SCRATCHPAD)
        self.library.call("primitive_attr_set_fpmath_mode", attributes, _STRICT_MATH)
        return attributes

    def _describe(self, memories: Mapping[Tensor, Handle], size: Size) -> Handle:
        library, attributes, post_ops = self.library, self._attributes(), self.library.create("post_ops")
        for post_op in self.problem.post_ops:
            if isinstance(post_op, Eltwise):
                numbers = ctypes.c_float(post_op.alpha), ctypes.c_float(post_op.beta)
                library.call("post_ops_append_eltwise", post_ops, post_op.algorithm, *numbers)
            else:
                library.call("post_ops_append_binary", post_ops, post_op[0], memories[post_op[1]])
        library.call("primitive_attr_set_post_ops", attributes, post_ops)

        def in_c(item: object) -> object:
            if isinstance(item, tuple):
                return _dims(map(size, item))
            if isinstance(item, float):
                return ctypes.c_float(item)
            return memories[item] if isinstance(item, Tensor) else item

        parameters = library.engine, *map(in_c, self.problem.parameters), attributes
        return library.create("primitive_desc", *parameters, by=f"{self.problem.kind}_primitive_desc_create")

    def _reorder(self, source: Handle, target: Handle, attributes: Handle | None) -> Handle:
        parameters = source, self.library.engine, target, self.library.engine, attributes
        return self.library.create("primitive_desc", *parameters, by="reorder_primitive_desc_create")

    def _wanted(self, description: Handle, role: int) -> Handle:
        borrowed = self.library.functions.dnnl_primitive_desc_query_md(description, _QUERY_ARGUMENT, role)
        return self.library.create("memory_desc", borrowed, by="memory_desc_clone")

    def _bytes(self, memory: Handle) -> int:
        return int(self.library.functions.dnnl_memory_desc_get_size(memory))

    def _equal(self, first: Handle, second: Handle) -> bool:
        return bool(self.library.functions.dnnl_memory_desc_equal(first, second))

    def _pack(self, tensor: Tensor, lying: Handle, wanted: Handle) -> int:
        """The address of the constant in the wanted layout."""
        packed = next((array for memory, array in self._packed[tensor] if self._equal(memory, wanted)), None)
        if packed is None:
            library, packed = self.library, aligned_bytes(self._bytes(wanted))
            source, target = (
                library.create("memory", memory, library.engine, ctypes.c_void_p(array.ctypes.data))
                for memory, array in ((lying, self.constants[tensor]), (wanted, packed))
            )
            arguments = (_ExecutionArgument * 2)(
                _ExecutionArgument(SOURCE, source.value), _ExecutionArgument(RESULT, target.value)
            )
            reorder = library.create("primitive", self._reorder(lying, wanted, None))
            library.call("primitive_execute", reorder, library.create("stream", library.engine, IN_ORDER), 2, arguments)
            self._packed[tensor].append((wanted, packed))
        return int(packed.ctypes.data)


def _strides(shape: list[int], strides: list[int]) -> list[int]:
    """oneDNN reads a layout from the strides of axes of size 1 too, so those get the ones of a row-major tensor."""
    following = 1
    for axis in reversed(range(len(shape))):
        if shape[axis] == 1:
            strides[axis] = following
        elif strides[axis] < 1:
            raise NoImplementationError("a stride is not positive")
        following = max(following, strides[axis] * shape[axis])
    return strides
