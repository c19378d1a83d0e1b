"""Tensor lists, as recurrent layers and `map_fn` use them: of a set length, with elements of one shape."""

from __future__ import annotations

from netfold import limits
from netfold.errors import ModelError, UnsupportedError
from netfold.importers.tensorflow.items import Absent, Item, TensorList, tensor_of
from netfold.importers.tensorflow.layer import Layer
from netfold.importers.tensorflow.table import converts
from netfold.ir import Dim, Guard, Shape, Value, dims, dtypes, require
from netfold.ops import GraphBuilder, ScatterND
from netfold.ops.constants import size_array


def _list(item: Item) -> TensorList:
    if isinstance(item, TensorList):
        return item
    raise UnsupportedError(item.reason) if isinstance(item, Absent) else ModelError("it needs a tensor list")


def _element_shape(item: Item) -> Shape | None:
    """None unless it is known in full: -1 stands for an open size, or as a scalar for an open rank."""
    sizes = size_array(tensor_of(item))
    if sizes is None or sizes.ndim != 1:
        return None
    limits.RANK.require(len(sizes), "an element of its list")
    return tuple(sizes) if all(dims.provably_at_most(0, size) for size in sizes) else None


def _stack(b: GraphBuilder, items: TensorList, shape: Shape | None) -> Value:
    if items.stack is not None:
        return items.stack
    if shape is None:
        raise UnsupportedError("it reads a list before anything tells the shape of its elements")
    return b.full((items.length, *shape), 0, items.dtype)


def _place(b: GraphBuilder, index: Item, length: Dim) -> Value:
    """A negative index is as wrong as one past the end."""
    place = b.cast(tensor_of(index), dtypes.INT64)
    return b.select(b.less(place, 0), length, place)


@converts("TensorListReserve", structure={"num_elements": 1})
def reserve(b: GraphBuilder, layer: Layer, element_shape: Value) -> TensorList:
    (length,), dtype, shape = (
        layer.measured("num_elements"),
        layer.dtype("element_dtype"),
        _element_shape(element_shape),
    )
    return TensorList(dtype, length, None if shape is None else b.full((length, *shape), 0, dtype))


@converts("TensorListFromTensor")
def from_tensor(b: GraphBuilder, layer: Layer, x: Value, element_shape: Value) -> TensorList:
    require(x.rank > 0, "it cannot split a scalar")
    return TensorList(x.dtype, x.shape[0], x)


@converts("TensorListStack", containers=True)
def stack(b: GraphBuilder, layer: Layer, handle: Item, element_shape: Item) -> Value:
    items, count = _list(handle), layer.integer("num_elements", -1)
    if count >= 0:
        b.guard(Guard(items.length, "==", count, f"the list must have {count} elements"))
    return _stack(b, items, _element_shape(element_shape))


@converts("TensorListGetItem", "TensorListGather", containers=True)
def get_item(b: GraphBuilder, layer: Layer, handle: Item, index: Item, element_shape: Item) -> Value:
    items = _list(handle)
    return b.gather(_stack(b, items, _element_shape(element_shape)), _place(b, index, items.length), 0)


@converts("TensorListSetItem", containers=True, limits="the list does not grow, and its elements have one shape")
def set_item(b: GraphBuilder, layer: Layer, handle: Item, index: Item, item: Item) -> TensorList:
    if layer.flag("resize_if_index_out_of_bounds"):
        raise UnsupportedError("its list may grow; give the TensorArray a size, and dynamic_size=False")
    items, element = _list(handle), tensor_of(item)
    before = _stack(b, items, element.shape)
    if before.rank != element.rank + 1 or any(map(dims.provably_different, before.shape[1:], element.shape)):
        raise UnsupportedError(f"the elements of a list must have one shape, but {element.type} joins {before.type}")
    place = b.reshape(_place(b, index, items.length), (1,))
    return TensorList(
        items.dtype, items.length, b.emit(ScatterND(), before, place, b.assume(element, before.shape[1:]))
    )


@converts("TensorListLength", containers=True)
def length(b: GraphBuilder, layer: Layer, handle: Item) -> Value:
    return b.sizes(_list(handle).length, dtypes.INT32)
