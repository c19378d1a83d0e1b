"""Scan, as a loop that gathers a slice of each input in each iteration."""

from __future__ import annotations

from collections.abc import Sequence

from netfold.errors import UnsupportedError
from netfold.importers import control, idioms
from netfold.importers.control import Inside, IrregularLoopError
from netfold.importers.onnx.converters.control import outer_values, run_graph
from netfold.importers.onnx.items import Item
from netfold.importers.onnx.layer import Layer
from netfold.importers.onnx.table import converts
from netfold.ir import Dim, Guard, Value, dtypes, require
from netfold.ops import GraphBuilder
from netfold.ops.builder import positive_axis, simplest


@converts("Scan", limits="the structure of its body must be the same in every iteration")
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
        results = _scan(b, layer, control.unchanged, states, scanned, backwards)
    except IrregularLoopError as error:
        raise UnsupportedError(str(error)) from None
    stacks = list(results[len(states) :])
    for place, backward in enumerate(_setting(layer, "scan_output_directions", len(stacks))):
        stacks[place] = idioms.flipped(b, stacks[place], [0] * backward)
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


def _scan(
    b: GraphBuilder,
    layer: Layer,
    around: Inside,
    states: list[Value],
    scanned: Sequence[Value],
    backwards: Sequence[int],
    used: Value | None = None,
) -> Sequence[Value]:
    """Along the first axis. The iterations after the first `used` keep the states and give zeros."""
    length = _common_length(b, scanned)
    sliced = [used or b.sizes(length), *scanned]

    def iteration(inner: GraphBuilder, index: Value, values: list[Value], inside: Inside) -> list[Value]:
        end, *inputs = map(inside, sliced)
        mirrored = inner.max(inner.sub(inner.sub(end, 1), index), 0)
        slices = [inner.gather(x, mirrored if backward else index, 0) for x, backward in zip(inputs, backwards)]
        given = run_graph(layer, layer.attribute("body"), [*values, *slices], inner, lambda x: inside(around(x)))
        require(len(given) >= len(values), f"its body must give its {len(values)} states")
        if used:
            kept = [*values, *(inner.scalar(0, x.dtype) for x in given[len(values) :])]
            given = [inner.select(inner.less(index, end), new, old) for new, old in zip(given, kept)]
        return [inner.constant(True), *given]

    outer = [*map(around, outer_values(layer)), *sliced]
    return control.loop(b, iteration, b.sizes(length), b.constant(True), states, outer)


def _scan_batch(
    b: GraphBuilder, layer: Layer, states: list[Value], scanned: list[Value], lengths: Value | None
) -> Sequence[Value]:
    """In opset 8 every input and output has a batch axis in front, and each sample may have its own length."""
    batched = [*states, *scanned, *([b.cast(lengths, dtypes.INT64)] if lengths else [])]
    backwards = _setting(layer, "directions", len(scanned))

    def iteration(inner: GraphBuilder, index: Value, values: list[Value], inside: Inside) -> list[Value]:
        sample = [inner.gather(inside(x), index, 0) for x in batched]
        used = sample.pop() if lengths else None
        results = _scan(inner, layer, inside, sample[: len(states)], sample[len(states) :], backwards, used)
        return [inner.constant(True), *results]

    count = b.sizes(_common_length(b, batched))
    return control.loop(b, iteration, count, b.constant(True), [], [*outer_values(layer), *batched])
