"""The first step for a quantised graph: it becomes one on floats, in which `Snap` marks each int8 tensor.

A tensor of the file has one scale and zero point, whoever reads it. So the 8-bit values that moves link form a family,
which is marked only if it is quantised and dequantised in one way and nothing else touches its integers. Any other
keeps the exact arithmetic of the canonical ops.
"""

from __future__ import annotations

import dataclasses

import numpy as np

from netfold import ops
from netfold.exporters.tflite.builtin import Quantization
from netfold.exporters.tflite.scaled import UNIT, Snap, decoded, dequantize, quantize
from netfold.ir import Array, Graph, Node, Output, TensorType, Value, dtypes
from netfold.ir.graph import schedule
from netfold.ops import GraphBuilder
from netfold.ops.constants import constant_array

_BYTES = (dtypes.INT8, dtypes.UINT8)
_MOVES = (ops.Reshape, ops.Transpose, ops.Slice, ops.Pad, ops.Gather, ops.Broadcast, ops.Assume)


def on_floats(graph: Graph) -> Graph:
    """Quantised weights, and ends that are integers, get their builtin ops at once."""
    if not any(isinstance(node.op, ops.Quantize | ops.Dequantize) for node in graph.nodes):
        return graph
    b, grids = GraphBuilder(), _grids(graph)
    copies = {value: value for value in graph.parameters}
    for value in filter(grids.__contains__, graph.inputs):
        b.origin, numbers = value.name, dequantize(b, value, grids[value])
        copies[value] = numbers if value.dtype == dtypes.INT8 else b.emit(Snap(_signed(value, grids[value])), numbers)
    for node in graph.nodes:
        b.origin, operands = node.origin, [copies[value] for value in node.inputs]
        if node.output in grids:
            copies[node.output] = _member(b, node, operands, grids[node.output])
        elif isinstance(node.op, ops.Dequantize) and node.inputs[0] in grids:
            copies[node.output] = operands[0]
        elif isinstance(node.op, ops.Dequantize) and (weights := _weights(b, node, node.op)):
            copies[node.output] = weights
        else:
            b.nodes.append(Node(node.op, operands, (value.type for value in node.outputs), node.origin))
            copies.update(zip(node.outputs, b.nodes[-1].outputs))
    outputs = []
    for output in graph.outputs:
        b.origin, value = output.name, output.value
        given = quantize(b, copies[value], grids[value], value.dtype) if value in grids else copies[value]
        outputs.append(Output(output.name, given))
    nodes = schedule(b.nodes, (output.value for output in outputs), graph.guards)
    return dataclasses.replace(graph, outputs=tuple(outputs), nodes=nodes)


def _moved(node: Node) -> tuple[Value, ...]:
    """The operands among whose elements are all those of the result."""
    op = node.op
    if isinstance(op, ops.Concat) or op in (ops.Pointwise("max"), ops.Pointwise("min")):
        return node.inputs
    picks = isinstance(op, ops.Pool | ops.Reduce) and op.kind == "max"
    is_nearest = isinstance(op, ops.Resize) and op.mode == "nearest" and not op.region
    return node.inputs[:1] if picks or is_nearest or isinstance(op, _MOVES) else ()


def _is_usable(scales: Array) -> bool:
    return bool((np.isfinite(scales) & (scales >= np.finfo(np.float32).tiny)).all())


def _grid(node: Node) -> Quantization | None:
    """The one scale and zero point of a Quantize or Dequantize."""
    if not isinstance(node.op, ops.Quantize | ops.Dequantize):
        return None
    scale, zero = map(constant_array, node.inputs[1:])
    if scale is None or zero is None or scale.size != 1 or scale.dtype != dtypes.FLOAT32 or not _is_usable(scale):
        return None
    return Quantization((scale.item(),), (zero.item(),))


def _grids(graph: Graph) -> dict[Value, Quantization]:
    readers, seen, grids = graph.readers(), set[Value](), dict[Value, Quantization]()
    for start in (*graph.inputs, *(value for node in graph.nodes for value in node.outputs)):
        if start in seen or start.dtype not in _BYTES or constant_array(start) is not None:
            continue
        seen.add(start)
        family, found = [start], set[Quantization | None]()
        for value in family:  # it grows as it is walked
            linked = list(_moved(value.node)) if value.node else []
            if value.node and not linked:
                found.add(_grid(value.node))
            if not value.type.ranked or 0 in value.shape:
                found.add(None)
            for reader in readers[value]:
                if value in _moved(reader):
                    linked.append(reader.output)
                else:
                    found.add(_grid(reader))
            new = [each for each in dict.fromkeys(linked) if each not in seen and constant_array(each) is None]
            seen.update(new)
            family += new
        if len(found) == 1 and (grid := found.pop()):
            grids.update(dict.fromkeys(family, grid))
    return grids


def _signed(value: Value, grid: Quantization) -> Quantization:
    return grid if value.dtype == dtypes.INT8 else Quantization(grid.scales, (grid.zero_point - 128,))


def _member(b: GraphBuilder, node: Node, operands: list[Value], grid: Quantization) -> Value:
    """The floats that the node's integers stand for."""
    op, snap = node.op, Snap(_signed(node.output, grid))
    if isinstance(op, ops.Quantize):
        return b.emit(snap, operands[0])
    for place, value in enumerate(_moved(node)):
        if (array := constant_array(value)) is not None:
            signed = array if array.dtype == dtypes.INT8 else (array ^ 128).view(np.int8)
            operands[place] = dequantize(b, b.constant(signed), snap.quantization)
    if isinstance(op, ops.Pad) and op.mode == "constant":
        op = dataclasses.replace(op, value=decoded(np.array(op.value), grid).item())
    b.nodes.append(Node(op, operands, [TensorType(dtypes.FLOAT32, node.output.shape)], node.origin))
    moved = b.nodes[-1].output
    return moved if isinstance(op, _MOVES) else b.emit(snap, moved)


def _weights(b: GraphBuilder, node: Node, op: ops.Dequantize) -> Value | None:
    array, scales, zeros = map(constant_array, node.inputs)
    if array is None or scales is None or zeros is None:
        return None
    if array.dtype not in _BYTES or scales.dtype != dtypes.FLOAT32 or not array.size or not array.ndim:
        return None
    if op.block_size:
        return _in_blocks(b, op, array, scales, zeros)
    if _is_usable(scales) and (zeros == zeros.flat[0]).all():
        return _stored(b, array, scales.ravel(), zeros.ravel(), op.axis)
    shape = [-1 if axis == op.axis else 1 for axis in range(array.ndim)]
    return _by_arithmetic(b, array, scales.reshape(shape), zeros.reshape(shape))


def _stored(b: GraphBuilder, array: Array, scales: Array, zeros: Array, axis: int) -> Value:
    """As int8, and symmetric if the weights fit. The zero points are all the same."""
    zero = int(zeros[0])
    fits = int(array.min()) - zero >= -127 and int(array.max()) - zero <= 127
    shift = zero if fits else 128 * (array.dtype == dtypes.UINT8)
    array = (array.astype(np.int16) - shift).astype(np.int8) if shift else array.view(np.int8)
    grid = Quantization(tuple(scales.tolist()), (zero - shift,) * scales.size, axis if scales.size > 1 else 0)
    return dequantize(b, b.constant(array), grid)


def _by_arithmetic(b: GraphBuilder, array: Array, scales: Array, zeros: Array) -> Value:
    """For parameters that no tensor can carry. The integers are still stored as bytes."""
    is_shared = (zeros == zeros.flat[0]).all()
    steps = _stored(b, array, np.array(UNIT.scales), zeros.ravel()[:1] * is_shared, 0)
    return b.mul(steps if is_shared else b.sub(steps, b.constant(zeros, dtypes.FLOAT32)), b.constant(scales))


def _in_blocks(b: GraphBuilder, op: ops.Dequantize, array: Array, scales: Array, zeros: Array) -> Value:
    axis, size = op.axis, array.shape[op.axis]
    blocks, length = scales.shape[axis], min(op.block_size, size)
    whole = np.pad(array, [(0, blocks * length - size if each == axis else 0) for each in range(array.ndim)], "edge")
    split = whole.reshape(*array.shape[:axis], blocks, length, *array.shape[axis + 1 :])
    weights = _by_arithmetic(b, split, np.expand_dims(scales, axis + 1), np.expand_dims(zeros, axis + 1))
    return b.slice_axis(b.reshape(weights, whole.shape), axis, 0, size)
