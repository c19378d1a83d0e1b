"""Eager PyTorch as an oracle."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from netfold.errors import ModelError, OptionError, UnsupportedError
from netfold.extras import require_extra
from netfold.importers.sources import CheckedSource
from netfold.ir import Array, Graph
from netfold.verification.peers import Peer


def open_pytorch(source: CheckedSource, graph: Graph) -> Peer:
    """The module itself where there is one, and otherwise the exported graph as it was before any decomposition."""
    require_extra("torch", "torch", "PyTorch")
    import torch

    from netfold.importers.torch.opening import eager_function
    from netfold.importers.torch.quiet import quietly
    from netfold.importers.torch.selection import INNER_VALUES
    from netfold.importers.torch.tensors import to_array, to_tensor

    if inner := graph.metadata.get(INNER_VALUES):
        raise UnsupportedError(f"PyTorch does not return the inner values {inner}")
    try:
        function = eager_function(source, [value.name for value in graph.inputs])
    except (ModelError, OptionError) as error:
        raise UnsupportedError(f"PyTorch cannot run the source: {error}") from error

    def run(feeds: Mapping[str, Array]) -> dict[str, Array]:
        tensors = {value.name: to_tensor(np.asarray(feeds[value.name])) for value in graph.inputs}
        try:
            with quietly("PyTorch cannot run this model on these inputs"):
                results = function(tensors)
        except ModelError as error:
            raise UnsupportedError(str(error)) from error.__cause__
        chosen = {output.name: results[output.name] for output in graph.outputs}
        return {name: to_array(item) if torch.is_tensor(item) else np.asarray(item) for name, item in chosen.items()}

    return Peer(f"PyTorch {torch.__version__.partition('+')[0]}", run)
