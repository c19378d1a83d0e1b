"""Greedy text generation with a Hugging Face language model, compiled once for every length.

python -m examples.generate "The capital of France is" --model distilbert/distilgpt2
"""

from __future__ import annotations

import argparse
import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch.export import Dim
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache, PreTrainedModel

import netfold as nf


class Step(torch.nn.Module):
    """Takes new tokens and the cache, and gives the last token's scores and the longer cache.

    The cache is a list of tensors, the keys and then the values of each layer, each [1, heads, length, width].
    """

    def __init__(self, model: PreTrainedModel) -> None:
        super().__init__()
        self.model = model

    def forward(self, tokens: torch.Tensor, cache: list[torch.Tensor]) -> tuple[torch.Tensor, list[torch.Tensor]]:
        past = DynamicCache()
        for layer, (keys, values) in enumerate(zip(cache[::2], cache[1::2])):
            past.update(keys, values, layer)
        scores = self.model(input_ids=tokens, cache=past, use_cache=True, logits_to_keep=1).logits
        return scores[:, 0], [part for layer in past.layers for part in (layer.keys, layer.values)]


def traced(model: PreTrainedModel) -> torch.export.ExportedProgram:
    """PyTorch takes a size of 0 or 1 as fixed, so the example has more; netfold runs those two as well."""
    with torch.no_grad():
        past = model(input_ids=torch.tensor([[1, 2, 3]]), use_cache=True).cache
    cache = [part.contiguous() for layer in past.layers for part in (layer.keys, layer.values)]
    free = {"tokens": {1: Dim.DYNAMIC}, "cache": [{2: Dim.DYNAMIC} for _ in cache]}
    return torch.export.export(Step(model).eval(), (torch.tensor([[4, 5]]), cache), dynamic_shapes=free)


def empty_cache(program: nf.Program) -> list[np.ndarray]:
    return [np.zeros((*value.shape[:2], 0, value.shape[3]), value.dtype) for value in program.inputs[1:]]


def greedy(step: Callable[..., Sequence[np.ndarray]], prompt: Sequence[int], cache: list[np.ndarray]) -> Iterator[int]:
    """The first call reads the whole prompt, and each later one the token before."""
    tokens = list(prompt)
    while True:
        scores, *cache = step(np.array([tokens]), *cache)
        tokens = [int(scores[0].argmax())]
        yield tokens[0]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m examples.generate", description="Continue a text.")
    parser.add_argument("prompt")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a name on the hub, or a folder")
    parser.add_argument("--tokens", type=int, default=40, help="the most that are added")
    arguments = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    prompt = tokenizer(arguments.prompt).input_ids
    if not prompt:
        parser.error("the prompt is empty")
    program = nf.compile(traced(AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32)))
    tokens = itertools.islice(greedy(program, prompt, empty_cache(program)), arguments.tokens)
    print(tokenizer.decode([*prompt, *itertools.takewhile(lambda token: token != tokenizer.eos_token_id, tokens)]))


if __name__ == "__main__":
    main()
