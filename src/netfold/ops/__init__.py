"""The canonical ops: their attributes, type rules and meanings."""

from netfold.ops.activations import Activation, PRelu
from netfold.ops.builder import GraphBuilder
from netfold.ops.composite import Composite
from netfold.ops.constants import Constant, Iota, Sizes
from netfold.ops.control import Deferred, If, Loop, ReadSizes
from netfold.ops.matmul import MatMul
from netfold.ops.movement import Assume, Broadcast, Concat, Gather, Pad, Reshape, Slice, Transpose
from netfold.ops.norms import LayerNorm, LogSoftmax, RmsNorm, Softmax
from netfold.ops.pointwise import Cast, Elementwise, Pointwise
from netfold.ops.reduce import Reduce
from netfold.ops.resize import Resize
from netfold.ops.windows import Conv, ConvTranspose, Pool

__all__ = [
    "Activation",
    "Assume",
    "Broadcast",
    "Cast",
    "Composite",
    "Concat",
    "Constant",
    "Conv",
    "ConvTranspose",
    "Deferred",
    "Elementwise",
    "Gather",
    "GraphBuilder",
    "If",
    "Iota",
    "LayerNorm",
    "LogSoftmax",
    "Loop",
    "MatMul",
    "PRelu",
    "Pad",
    "Pointwise",
    "Pool",
    "ReadSizes",
    "Reduce",
    "Reshape",
    "Resize",
    "RmsNorm",
    "Sizes",
    "Slice",
    "Softmax",
    "Transpose",
]
