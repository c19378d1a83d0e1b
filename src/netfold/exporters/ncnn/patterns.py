"""Patterns of layers, for the rules that fuse more into them."""

from __future__ import annotations

from netfold.exporters.ncnn.layer import Layer
from netfold.passes.patterns import Reshape
from netfold.rewrite import Apply, Pattern


def lowered(*kinds: str) -> Pattern:
    """A layer of one of these kinds that nothing else reads, perhaps reshaped. It is `layer`, and its result `blob`."""
    pattern: Pattern = Apply(Layer, label=kinds[0])
    for kind in kinds[1:]:
        pattern |= Apply(Layer, label=kind)
    found = pattern.bind("layer").capture("blob")
    return found | Reshape(found)
