"""Which subgraph of a file is the model, and what its inputs and outputs are called."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from netfold.errors import ModelError
from netfold.importers.signature import chosen_outputs
from netfold.importers.tflite.reader import File, Signature, Subgraph

_DEFAULT = "serving_default"


def choose_interface(file: File, outputs: Sequence[str] | None) -> Signature:
    """The default signature, or the first that has all of `outputs`, with a name for every input and output."""
    signatures = sorted(file.signatures, key=lambda signature: signature.key != _DEFAULT) or [Signature("", 0, {}, {})]
    interfaces = [_completed(signature, file.subgraphs[signature.subgraph]) for signature in signatures]
    if outputs is None:
        if not interfaces[0].outputs:
            raise ModelError("it has no output; name one with outputs=")
        return interfaces[0]
    known = [_known_names(interface, file.subgraphs[interface.subgraph]) for interface in interfaces]
    wanted = chosen_outputs(outputs, {name for names in known for name in names})
    interface, names = next(
        (pair for pair in zip(interfaces, known) if all(name in pair[1] for name in wanted)), (interfaces[0], known[0])
    )
    chosen = {name: names[name] for name in chosen_outputs(wanted, names)}
    return Signature(interface.key, interface.subgraph, interface.inputs, chosen)


def _completed(signature: Signature, graph: Subgraph) -> Signature:
    """In the subgraph's order, since a signature lists its names alphabetically."""

    def named(indices: Sequence[int], given: Mapping[str, int]) -> dict[str, int]:
        found: dict[str, int] = {}
        for index in dict.fromkeys(indices):
            own = graph.tensors[index].name
            names = [name for name in given if given[name] == index] or [f"{own}_{index}" if own in given else own]
            found.update(dict.fromkeys(names, index))
        return found

    outputs = named(list(signature.outputs.values()) or graph.outputs, signature.outputs)
    places = {index: place for place, index in reversed(list(enumerate(graph.outputs)))}
    ordered = dict(sorted(outputs.items(), key=lambda item: places.get(item[1], len(places))))
    return Signature(signature.key, signature.subgraph, named(graph.inputs, signature.inputs), ordered)


def _known_names(interface: Signature, graph: Subgraph) -> dict[str, int]:
    qualified = {f"{interface.key}/{name}": index for name, index in interface.outputs.items() if interface.key}
    tensors = {tensor.name: index for index, tensor in enumerate(graph.tensors)}
    return qualified | tensors | interface.inputs | interface.outputs
