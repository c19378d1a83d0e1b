"""What is asked of oneDNN, in terms of views and for all sizes. The numbers are those of `dnnl_types.h`."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, IntEnum, auto

from netfold.ir import Dim, Shape
from netfold.lowering.views import View

SOURCE, SECOND_SOURCE, RESULT, WEIGHTS, BIAS, SCRATCHPAD = 1, 2, 17, 33, 41, 80
INFERENCE = 96
LONGEST_SUM = 1 << 16  # oneDNN adds in one float32 vector, whose error grows with the length


class Algorithm(IntEnum):
    CONVOLUTION = 0x1
    DECONVOLUTION = 0xA
    RELU = 0x20
    TANH = 0x21
    ELU = 0x22
    SQUARE = 0x23
    ABS = 0x24
    SQRT = 0x25
    LINEAR = 0x26
    LOGISTIC = 0x29
    GELU_TANH = 0x2B
    SWISH = 0x2C
    ROUND = 0x32
    MISH = 0x33
    HARD_SWISH = 0x34
    AVERAGE_WITH_PADDING = 0x2FF
    AVERAGE_WITHOUT_PADDING = 0x3FF
    ADD = 0x1FFF0
    MUL = 0x1FFF1
    DIV = 0x1FFF4
    SUB = 0x1FFF5
    SUM = 0x2FFF4
    MEAN = 0x2FFF6
    SOFTMAX = 0x30000


class Layout(Enum):
    """How a primitive takes a tensor. Where the view lies otherwise, a reorder goes between them."""

    CHOSEN = auto()  # by oneDNN
    ROW_MAJOR = auto()
    STRIDED = auto()  # as the view lies


@dataclass(frozen=True, eq=False)
class Tensor:
    """float32, with positive strides. An axis that is broadcast has size 1."""

    role: int
    view: View
    layout: Layout


@dataclass(frozen=True)
class Eltwise:
    algorithm: Algorithm
    alpha: float = 0.0
    beta: float = 0.0


@dataclass(frozen=True)
class Binary:
    """The running value is the left operand."""

    algorithm: Algorithm
    operand: View


def post_op_role(place: int) -> int:
    return 32768 * (place + 1) | SECOND_SOURCE


@dataclass(frozen=True, eq=False)
class Problem:
    """`parameters` are those of `dnnl_<kind>_primitive_desc_create` between the engine and the attributes.

    oneDNN is trusted with it only while each size in `limits` lies between 0 and the number beside it.
    """

    kind: str
    parameters: tuple[Tensor | Shape | int | float | None, ...]
    post_ops: tuple[Eltwise | tuple[Algorithm, Tensor], ...] = ()
    limits: tuple[tuple[Dim, int], ...] = ()

    @property
    def tensors(self) -> list[Tensor]:
        operands = [post_op[1] for post_op in self.post_ops if isinstance(post_op, tuple)]
        return [item for item in (*self.parameters, *operands) if isinstance(item, Tensor)]
