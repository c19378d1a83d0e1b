"""Ops with features that the tests of the graph need: nested graphs, nested records and sizes that depend on data."""

from dataclasses import dataclass

from netfold.ir import Graph, Op, TensorType, dims, dtypes


@dataclass(frozen=True)
class Tile:
    rows: int
    columns: dims.Dim = 1


@dataclass(frozen=True)
class Region(Op):
    name = "sample.region"
    body: Graph
    tiles: tuple[Tile, ...] = ()
    tail: Op | None = None
    packed: bool = False

    def infer(self, *operands):
        return tuple(output.value.type for output in self.body.outputs)


@dataclass(frozen=True)
class Positives(Op):
    name = "sample.positives"
    count: dims.Expr

    @property
    def defined_symbols(self):
        return tuple(self.count.symbols)

    def infer(self, *operands):
        return TensorType(dtypes.INT64, (self.count,))
