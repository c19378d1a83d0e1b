"""Scan, as a loop that gathers a slice of each input in each turn."""

from __future__ import annotations

from collections.abc import Sequence

from netfold.errors import UnsupportedError
from netfold.importers.onnx.converters.control import outer_items, run_graph
from netfold.importers.onnx.items import Item
from netfold.importers.onnx.layer import Layer
from netfold.importers.onnx.nesting import IrregularLoopError, Repetition, Turn
from netfold.importers.onnx.table import converts
from netfold.ir import Dim, Guard, Value, dtypes, require
from netfold.ops import GraphBuilder
from netfold.ops.builder import positive_axis, simplest


@converts("Scan", limits="the structure of its body must be the same in every turn")
def scan(b: GraphBuilder, layer: Layer, *operands: Value | None) -> Sequence[Value]:
    lengths, operands = (operands[0], operands[1:]) if layer.version < 9 else (None, operands)
    tensors, count = _tensors(operands), layer.attribute("num_scan_inputs")
    require(0 < count <= len(tensors), f"it cannot scan {count} of its {len(tensors)} inputs")
    states, scanned = tensors[:-count], tensors[-count:]
    try:
        if layer.version < 9:
            return _scan_batch(b, layer, states, scanned, lengths)
        axes = _setting(layer, "scan_input_axes", count)
        scanned = [_moved(b, x, axis, 0) for x, axis in zip(scanned, axes)]
        backwards = _setting(layer, "scan_input_directions", count)
        results = _scan(b, layer, outer_items(layer), states, scanned, backwards)
    except IrregularLoopError as error:
        raise UnsupportedError(str(error)) from None
    stacks = list(results[len(states) :])
    for place, backward in enumerate(_setting(layer, "scan_output_directions", len(stacks))):
        length = stacks[place].shape[0]
        stacks[place] = b.slice_axis(stacks[place], 0, length - 1, length, -1) if backward else stacks[place]
    axes = _setting(layer, "scan_output_axes", len(stacks))
    return [*results[: len(states)], *(_moved(b, stack, 0, axis) for stack, axis in zip(stacks, axes))]


def _tensors(items: Sequence[Item | None]) -> list[Value]:
    tensors = [item for item in items if isinstance(item, Value)]
    require(len(tensors) == len(items), "it takes and gives only tensors")
    return tensors


def _setting(layer: Layer, name: str, count: int) -> tuple[int, ...]:
    entries = layer.integers(name) or (0,) * count
    require(len(entries) == count, f"its {name} must have {count} entries")
    return entries


def _moved(b: GraphBuilder, x: Value, source: int, destination: int) -> Value:
    order = list(range(x.rank))
    order.insert(positive_axis(destination, x.rank), order.pop(positive_axis(source, x.rank)))
    return b.transpose(x, order)


def _common_length(b: GraphBuilder, tensors: Sequence[Value]) -> Dim:
    length = simplest(x.shape[0] for x in tensors)
    for x in tensors:
        b.guard(Guard(x.shape[0], "==", length, "the inputs of a scan must be equally long"))
    return length


def _repeat(b: GraphBuilder, turn: Turn, outer: dict[str, Item], count: Dim, states: list[Value]) -> Sequence[Value]:
    return Repetition(turn, outer).emit(b, b.sizes(count), b.constant(True), states)


def _scan(
    b: GraphBuilder,
    layer: Layer,
    around: dict[str, Item],
    states: list[Value],
    scanned: Sequence[Value],
    backwards: Sequence[int],
    used: Value | None = None,
) -> Sequence[Value]:
    """Along the first axis. The turns after the first `used` keep the states and give zeros."""
    length = _common_length(b, scanned)
    named = {layer.scope.names.fresh("scanned"): x for x in (used or b.sizes(length), *scanned)}

    def turn(inner: GraphBuilder, index: Value, values: list[Value], outer: dict[str, Item]) -> list[Value]:
        end, *inputs = _tensors([outer[name] for name in named])
        mirrored = inner.max(inner.sub(inner.sub(end, 1), index), 0)
        slices = [inner.gather(x, mirrored if backward else index, 0) for x, backward in zip(inputs, backwards)]
        given = _tensors(run_graph(inner, layer, layer.attribute("body"), [*values, *slices], outer))
        require(len(given) >= len(values), f"its body must give its {len(values)} states")
        if used:
            kept = [*values, *(inner.scalar(0, x.dtype) for x in given[len(values) :])]
            given = [inner.select(inner.less(index, end), new, old) for new, old in zip(given, kept)]
        return [inner.constant(True), *given]

    return _repeat(b, turn, {**around, **named}, length, states)


def _scan_batch(
    b: GraphBuilder, layer: Layer, states: list[Value], scanned: list[Value], lengths: Value | None
) -> Sequence[Value]:
    """In opset 8 every input and output has a batch axis in front, and each sample may have its own length."""
    batched = [*states, *scanned, *([b.cast(lengths, dtypes.INT64)] if lengths else [])]
    named = {layer.scope.names.fresh("batched"): x for x in batched}
    backwards = _setting(layer, "directions", len(scanned))

    def turn(inner: GraphBuilder, index: Value, values: list[Value], outer: dict[str, Item]) -> list[Value]:
        sample = [inner.gather(x, index, 0) for x in _tensors([outer.pop(name) for name in named])]
        used = sample.pop() if lengths else None
        results = _scan(inner, layer, outer, sample[: len(states)], sample[len(states) :], backwards, used)
        return [inner.constant(True), *results]

    return _repeat(b, turn, {**outer_items(layer), **named}, _common_length(b, batched), [])
