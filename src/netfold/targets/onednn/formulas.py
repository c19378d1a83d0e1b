"""Formulas for generated kernels, which know few of the composites that are kept whole for oneDNN."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace

from netfold.ir import Value, dtypes
from netfold.lowering.epilogues import EpilogueViews
from netfold.lowering.formula import Formula, Load, Term, formula_of
from netfold.lowering.regions import Fused, fuse
from netfold.lowering.views import View
from netfold.ops import Activation, Composite, GraphBuilder
from netfold.targets.cpu.kernels.arithmetic import has_polynomial


def traced(function: Callable[..., Value], operands: int, rank: int) -> Formula:
    """The formula of `function(builder, *float32 operands)`, which must fuse into one region."""
    b = GraphBuilder()
    inputs = [b.input(str(index), dtypes.FLOAT32, (2,) * rank) for index in range(operands)]
    graph = fuse(b.finish({"result": function(b, *inputs)}))
    (node,) = graph.nodes
    assert isinstance(node.op, Fused)
    formula, loaded = formula_of(node.op)
    places = [graph.parameters.index(node.inputs[node.op.body.inputs.index(value)]) for value in loaded]
    return tuple(
        replace(term, what=Load(places[term.what.operand])) if isinstance(term.what, Load) else term for term in formula
    )


@functools.lru_cache(256)
def definition(op: Composite, rank: int) -> Formula:
    return traced(lambda b, x: op.expand(b, x)[0], 1, rank)


def spelt_out(epilogue: EpilogueViews, fast_math: bool) -> EpilogueViews:
    """With its definition in place of each activation that generated kernels lack."""
    terms: list[Term] = []
    places: list[int] = []

    def add(term: Term, earlier: list[int]) -> int:
        terms.append(replace(term, arguments=tuple(earlier[argument] for argument in term.arguments)))
        return len(terms) - 1

    for term in epilogue.formula:
        if isinstance(term.what, Activation) and not has_polynomial(term.what.function, term.dtype, fast_math):
            inner: list[int] = []
            for part in definition(term.what, 1):
                inner.append(places[term.arguments[0]] if isinstance(part.what, Load) else add(part, inner))
            places.append(inner[-1])
        else:
            places.append(add(term, places))
    return EpilogueViews(tuple(terms), epilogue.views)


def rest_of(epilogue: EpilogueViews, place: int, stored: View) -> EpilogueViews:
    """What is left of `epilogue` once its term at `place` is in `stored`."""
    needed = {len(epilogue.formula) - 1}
    for index in reversed(range(len(epilogue.formula))):
        if index in needed and index != place:
            needed.update(epilogue.formula[index].arguments)
    kept, views, terms = sorted(needed), [epilogue.views[0]], []
    for index in kept:
        term = epilogue.formula[index]
        if index == place or isinstance(term.what, Load):
            views.append(epilogue.views[1 + term.what.operand] if isinstance(term.what, Load) else stored)
            terms.append(Term(Load(len(views) - 2), term.dtype))
        else:
            terms.append(replace(term, arguments=tuple(map(kept.index, term.arguments))))
    return EpilogueViews(tuple(terms), tuple(views))
