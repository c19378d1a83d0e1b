"""Between PyTorch's tensors and element types and NumPy's."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from netfold import limits
from netfold.errors import ModelError, UnsupportedError
from netfold.formats.nf import ELEMENT_TYPES
from netfold.ir import Array, DType


def element_type(dtype: Any) -> DType:
    name = str(dtype).removeprefix("torch.")
    if name not in ELEMENT_TYPES:
        raise UnsupportedError(f"netfold has no element type {name}")
    if name == "bfloat16":
        import ml_dtypes  # noqa: F401  (it adds bfloat16 to NumPy, and is slow to import)
    return np.dtype(name)


def torch_type(dtype: DType) -> Any:
    if dtype.name not in ELEMENT_TYPES:
        raise UnsupportedError(f"netfold has no element type {dtype.name}")
    return getattr(torch, dtype.name)


def to_array(tensor: Any) -> Array:
    """A copy, in row-major order."""
    dtype = element_type(tensor.dtype)
    if tensor.is_meta:
        raise ModelError("a tensor is on the meta device and holds no values; load the module's weights first")
    stored_bytes = tensor.untyped_storage().nbytes() if tensor.layout == torch.strided else 0
    unstored = math.prod(tensor.shape) * dtype.itemsize - stored_bytes
    limits.UNSTORED_BYTES.require(unstored, f"a sparse or expanded tensor of shape {list(tensor.shape)}")
    dense = tensor.detach().cpu().to_dense().resolve_neg()
    stored = dense.view(torch.int16) if dtype.name == "bfloat16" else dense
    return np.array(stored.numpy(), order="C").view(dtype)


def to_tensor(array: Array) -> Any:
    """A copy, in row-major order."""
    dtype, copy = torch_type(array.dtype), np.array(array, array.dtype.newbyteorder("="), order="C")
    return torch.from_numpy(copy.view(np.int16) if array.dtype.name == "bfloat16" else copy).view(dtype)


def resized(tensor: Any, shape: Sequence[int]) -> Any:
    """A copy that is cut or repeated to `shape`, so that indices and masks stay valid."""
    if tensor.numel() == 0:
        return tensor.new_zeros(shape)
    for axis, (own, size) in enumerate(zip(tensor.shape, shape)):
        if own != size:
            tensor = tensor.index_select(axis, torch.arange(size, device=tensor.device) % own)
    return tensor.clone(memory_format=torch.contiguous_format)
