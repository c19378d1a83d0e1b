"""What became of each source layer, and where each rule fired."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence

from netfold.page.contents import Box, FiredRule, Layer
from netfold.rewrite import Trace


def lineage(before: Sequence[Box], after: Sequence[Box], trace: Trace) -> tuple[list[Layer], list[FiredRule]]:
    """Layers are in the model's order. Those that only make constants come last, and only if a rule fired on them."""
    origins = [origin for box in (*before, *after) for origin in box.origins] + [origin for _, origin in trace.steps]
    layers = {name: Layer(name) for name in origins}
    numbers = {name: number for number, name in enumerate(layers)}
    for index, box in enumerate(before):
        for origin in box.origins:
            layers[origin].before.append(index)
    for index, box in enumerate(after):
        for origin in box.origins:
            layers[origin].after.append(index)

    survivors = {name for name, layer in layers.items() if layer.after}
    for name, layer in layers.items():
        if name not in survivors and name in trace.heirs:
            layer.rule = trace.heirs[name][0] or "merging equal nodes"
            if (heir := _last_heir(name, trace, survivors)) is not None:
                layer.heir, layer.after = numbers[heir], layers[heir].after

    sites: defaultdict[str, Counter[int]] = defaultdict(Counter)
    for rule, origin in trace.steps:
        sites[rule][numbers[origin]] += 1
    return list(layers.values()), [FiredRule(rule, list(sites[rule].items())) for rule, _ in trace.fired.most_common()]


def _last_heir(name: str, trace: Trace, survivors: set[str]) -> str | None:
    """None where the work ended in a constant, or nothing needed it."""
    seen = set()
    while name not in survivors:
        if name in seen or name not in trace.heirs:
            return None
        seen.add(name)
        name = trace.heirs[name][1]
    return name
