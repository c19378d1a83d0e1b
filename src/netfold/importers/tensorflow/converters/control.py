"""Constants, identities, calls, branches and loops."""

from __future__ import annotations

from collections.abc import Sequence

from netfold.importers.tensorflow.items import Item
from netfold.importers.tensorflow.layer import Layer
from netfold.importers.tensorflow.table import converts
from netfold.ir import Value
from netfold.ops import GraphBuilder


@converts("Const")
def const(b: GraphBuilder, layer: Layer) -> Value:
    return b.constant(layer.tensor("value"))


@converts(
    "Identity", "IdentityN", "PlaceholderWithDefault", "PreventGradient", "Snapshot", "StopGradient", containers=True
)
def identity(b: GraphBuilder, layer: Layer, *items: Item) -> Sequence[Item]:
    return items


@converts("PartitionedCall", "StatefulPartitionedCall", containers=True)
def call(b: GraphBuilder, layer: Layer, *arguments: Item) -> Sequence[Item]:
    return layer.scope.call(b, layer.function("f"), arguments)
