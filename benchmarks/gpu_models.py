"""The networks of the GPU benchmark. They are untrained and seeded, so nothing is downloaded."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional


@dataclass(frozen=True)
class Network:
    """`draw` gives the inputs for a batch, in float32 or int64."""

    make: Callable[[], nn.Module]
    draw: Callable[[int], tuple[Tensor, ...]]

    def module(self) -> nn.Module:
        """In float32. Batch norm takes its statistics from random inputs, or the outputs would hardly vary."""
        torch.manual_seed(0)
        module = self.make()
        if any(isinstance(layer, nn.BatchNorm2d) for layer in module.modules()):
            with torch.no_grad():
                module.train()(*self.draw(4))
        return module.eval().requires_grad_(False)


def _conv(inputs: int, outputs: int, window: int, stride: int = 1) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, window, stride, window // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs, momentum=None))


class _Bottleneck(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        last = _conv(width, 4 * width, 1)
        nn.init.constant_(last[1].weight, 0.2)  # at 1, rounding errors grow from block to block
        self.branch = nn.Sequential(_conv(inputs, width, 1), nn.ReLU(), _conv(width, width, 3, stride), nn.ReLU(), last)
        self.skip = nn.Identity() if (inputs, stride) == (4 * width, 1) else _conv(inputs, 4 * width, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        return torch.relu(self.branch(x) + self.skip(x))


def resnet(blocks: Sequence[int] = (3, 4, 6, 3), width: int = 64, side: int = 224) -> Network:
    def make() -> nn.Module:
        layers, channels = [_conv(3, width, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)], width
        for stage, count in enumerate(blocks):
            for block in range(count):
                layers.append(_Bottleneck(channels, width << stage, 2 if stage and not block else 1))
                channels = 4 * width << stage
        return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 1000))

    return Network(make, lambda batch: (torch.randn(batch, 3, side, side),))


class _Layer(nn.Module):
    """A transformer layer that normalises before each half, as ViT does, or after it, as BERT does."""

    def __init__(self, width: int, heads: int, norm_first: bool) -> None:
        super().__init__()
        self.heads, self.norm_first = heads, norm_first
        self.into_heads, self.from_heads = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.feed_forward = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))
        self.first_norm, self.second_norm = nn.LayerNorm(width), nn.LayerNorm(width)

    def attend(self, x: Tensor, bias: Tensor | None) -> Tensor:
        query, key, value = self.into_heads(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(query, key, value, bias)
        return self.from_heads(mixed.transpose(1, 2).flatten(2))

    def forward(self, x: Tensor, bias: Tensor | None = None) -> Tensor:
        if self.norm_first:
            x = x + self.attend(self.first_norm(x), bias)
            return x + self.feed_forward(self.second_norm(x))
        x = self.first_norm(x + self.attend(x, bias))
        return self.second_norm(x + self.feed_forward(x))


class _VisionTransformer(nn.Module):
    def __init__(self, layers: int, width: int, heads: int, side: int) -> None:
        super().__init__()
        self.patches = nn.Conv2d(3, width, 16, 16)
        self.first_token = nn.Parameter(torch.randn(1, 1, width) / 50)
        self.positions = nn.Parameter(torch.randn(1, (side // 16) ** 2 + 1, width) / 50)
        self.layers = nn.Sequential(*(_Layer(width, heads, norm_first=True) for _ in range(layers)))
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 1000))

    def forward(self, image: Tensor) -> Tensor:
        tokens = self.patches(image).flatten(2).transpose(1, 2)
        tokens = torch.cat([self.first_token.expand(tokens.shape[0], -1, -1), tokens], 1) + self.positions
        return self.head(self.layers(tokens)[:, 0])


def vit(layers: int = 12, width: int = 768, heads: int = 12, side: int = 224) -> Network:
    return Network(
        lambda: _VisionTransformer(layers, width, heads, side), lambda batch: (torch.randn(batch, 3, side, side),)
    )


class _SentenceEncoder(nn.Module):
    def __init__(self, layers: int, width: int, heads: int, length: int, words: int) -> None:
        super().__init__()
        self.words, self.norm = nn.Embedding(words, width), nn.LayerNorm(width)
        self.positions = nn.Parameter(torch.randn(length, width))
        self.layers = nn.ModuleList(_Layer(width, heads, norm_first=False) for _ in range(layers))

    def forward(self, tokens: Tensor, mask: Tensor) -> Tensor:
        x = self.norm(self.words(tokens) + self.positions)
        kept = mask.to(x.dtype)
        bias = (kept[:, None, None] - 1) * 1e4
        for layer in self.layers:
            x = layer(x, bias)
        return (x * kept[..., None]).sum(1) / kept.sum(1, keepdim=True)


def minilm(layers: int = 6, width: int = 384, heads: int = 12, length: int = 128, words: int = 30522) -> Network:
    def draw(batch: int) -> tuple[Tensor, ...]:
        used = torch.randint(length // 2, length + 1, (batch, 1))
        return torch.randint(words, (batch, length)), (torch.arange(length) < used).long()

    return Network(lambda: _SentenceEncoder(layers, width, heads, length, words), draw)


NETWORKS = {"resnet50": resnet(), "vit": vit(), "minilm": minilm()}
