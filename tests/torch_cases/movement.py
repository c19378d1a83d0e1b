"""Views, slices, joins and tensors made from nothing."""

import numpy as np
import torch

from tests.torch_cases.building import (
    IMAGE,
    IMAGES,
    ROWS,
    SIGNAL,
    TOKENS,
    expression,
    floats,
    functional,
    integers,
    layer,
)

aten = torch.ops.aten
BLOCK = floats(1, 4, 5, 6)

layer("Flatten", IMAGE)
layer("Unflatten", TOKENS, 2, (2, 4))
layer("PixelShuffle", floats(1, 8, "h", "w"), 2)
layer("PixelUnshuffle", floats(1, 2, 6, 9), 3)
layer("ChannelShuffle", floats(1, 6, "h", "w"), 2)
functional("pixel_shuffle", floats(2, 3, 9, 2, 4), 3)
functional("pixel_unshuffle", floats(3, 4, 6), 2)
functional("channel_shuffle", floats(2, 6, 5), 3)

expression("view", lambda x: x.view(1, 2, 2, -1), IMAGE)
expression("reshape-batch", lambda x: x.reshape(-1, x.shape[2], x.shape[3]), IMAGES)
expression("reshape-copying", lambda x: x.transpose(1, 2).reshape(1, -1, 4), IMAGE)
expression("reshape-empty", lambda x: x.reshape(0, 6).sum(0) + x.reshape(-1, 2).sum(), floats(2, 0, 3))
expression("permute", lambda x: x.permute(0, -1, 1, 2), IMAGE)
expression("transpose", lambda x: (x.transpose(-1, 1), x[0].t(), x.mT, x.movedim(1, 2)), TOKENS)
expression("squeeze", lambda x: (x.squeeze(), x.squeeze(2), x.squeeze(1), x.squeeze((0, -2))), floats(1, 3, 1, 5))
expression("unsqueeze", lambda x: (x.unsqueeze(1), x[..., None]), TOKENS)
expression("expand", lambda x, like: x.expand(-1, like.shape[1], -1), floats(1, 1, 8), TOKENS)
expression("expand-rank", lambda x: x.expand(2, 3, -1), ROWS)
expression("repeat", lambda x: x.repeat(1, 2, 3), SIGNAL)
expression("repeat-rank", lambda x: (x.repeat(2, 1, 2), x.tile(2)), ROWS)
expression("repeat_interleave", lambda x: x.repeat_interleave(3, 1), SIGNAL)
expression("flip", lambda x: x.flip(1, -1), IMAGE)
expression("roll", lambda x: x.roll((2, -1), (2, 3)), IMAGE)
expression("roll-flat", lambda x: x.roll(37), BLOCK)
expression(
    "scalars",
    lambda x: (
        x.squeeze(0),
        x.flip(0),
        x.transpose(0, -1),
        x.unsqueeze(-1),
        x.expand(3),
        x.sum(0),
        x.cumsum(0),
        x.argmax(0),
        *x.max(0),
        *x.sort(),
    ),
    floats(),
)

expression("slice", lambda x: x[:, 1:3, 2:, :-1], IMAGE)
expression("slice-steps", lambda x: x[..., 1::2, ::3], IMAGE)
expression("slice-clamped", lambda x: (x[:, -100:2], x[:, 3:100], x[:, 5:2], x[:, -3:]), floats(1, 7, 3))
expression("slice-by_size", lambda x, table: x + table[:, : x.shape[1]], TOKENS, floats(1, 16, 8))
expression("select", lambda x: (x[:, 0], x[:, -1], x[..., 3]), TOKENS)
expression("narrow", lambda x: x.narrow(2, -4, 3), TOKENS)
expression("split", lambda x: x.split([1, 3], 1), IMAGE)
expression("chunk", lambda x: x.chunk(3, -1), TOKENS)
expression("unbind", lambda x: x.unbind(1), SIGNAL)
expression("cat", lambda x, y: torch.cat([x, y, x], 1), IMAGE, floats(1, 2, "h", "w"))
expression("cat-width", lambda x: torch.cat([x, -x], -1), IMAGE)
expression("cat-promoting", lambda x, y: torch.cat([x, torch.empty(0), y], -1), ROWS, integers(0, 9, 1, 3))
expression("stack", lambda x, y: torch.stack([x, y], 2), SIGNAL, SIGNAL)
expression(
    "diagonal", lambda x: (x.diagonal(0, 2, 3), x.diagonal(2, -1, 1), x.diagonal(-1, 2, 3), x.diagonal(9, 2, 3)), BLOCK
)
expression("as_strided", lambda x: (x.as_strided((3, 4), (2, 5), 1), x.as_strided((6, 2, 5), (1, 0, 6))), BLOCK)
expression("as_strided-of_a_view", lambda x: (x.transpose(1, 3) * 2).as_strided((3, 4), (7, 2), 3), BLOCK)
expression("as_strided-of_a_slice", lambda x: x[:, 1:].as_strided((3, 4), (7, 2)), BLOCK)
expression("resize", lambda x: (x * 2).resize_(2, 7), BLOCK)
expression("as_strided-frames", lambda x: x.as_strided((4, x.shape[2] - 2, 3), (x.shape[2], 1, 1)), SIGNAL)
expression("diagonal-free", lambda x: x.diagonal(1, 2, 3), IMAGE)
expression("triangles", lambda x: (x.tril(), x.triu(2), x.tril(-1) > 0), IMAGE)
expression("unfold", lambda x: (x.unfold(2, 3, 2), x.unfold(1, 2, 2)), SIGNAL)
expression(
    "copies",
    lambda x: (x.clone(), x.detach() + 1, aten.alias(x), x.contiguous(memory_format=torch.channels_last)),
    BLOCK,
)


def _written(x, y):
    x = x.clone()
    x[:, 1:3] = y
    x[:, 0, 1::3] *= 2
    x[..., -1] = 5
    return x


def _written_diagonal(x):
    x = x.clone()
    x.diagonal(1, 2, 3).add_(3)
    return x


expression("slice_scatter", _written, SIGNAL, floats(1, 1, "w"))
expression("diagonal_scatter", _written_diagonal, BLOCK)
expression("copy", lambda x, y: torch.empty_like(x).copy_(y), TOKENS, integers(0, 9, 8))
expression("empty", lambda x: (torch.empty(2, 10).copy_(x), torch.empty_strided((2, 10), (1, 2)).copy_(x)), ROWS)
expression(
    "full",
    lambda x: (
        x + torch.full(x.shape[1:], 1.5),
        torch.full_like(x, 7, dtype=torch.int32),
        x.new_ones(2, 3),
        torch.zeros_like(x),
        x.clone().fill_(2),
        torch.full((2,), x.shape[1]),
    ),
    TOKENS,
)
expression("arange", lambda x: x + torch.arange(x.shape[1])[:, None], TOKENS)
expression(
    "arange-steps",
    lambda x: (
        torch.arange(x.shape[1], -2, -3),
        torch.arange(0.5, 2.2, 0.3),
        torch.arange(2, 2),
        torch.arange(1, x.shape[1], 0.5),
        torch.arange(3, dtype=torch.float64),
    ),
    TOKENS,
)
expression("linspace", lambda x: x * torch.linspace(-1, 2, 10) + torch.eye(10)[3] + torch.tensor(2.0), ROWS)
expression(
    "to",
    lambda x: (
        x.long(),
        x.bool(),
        x.double(),
        x.to(torch.int8),
        x.half().float(),
        x.bfloat16().float(),
        (x > 0).float(),
    ),
    floats(1, 9, scale=9),
)
expression("view-bits", lambda x: x.view(torch.int32), floats(1, 6, dtype=np.float32))


expression("moves-empty", lambda x: (x.roll(1, 1), x.flip(1), torch.cat([x, x], 1), x.repeat(1, 2, 2)), floats(2, 0, 3))
