"""The exporter's table of ops."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias, TypeVar

from netfold.errors import UnsupportedError
from netfold.ir import Op

# `rule(writer, op, result, *operands)` gives the names of the results, or None to leave the op to the next rule.
Rule: TypeAlias = Callable[..., str | Sequence[str] | None]
AnyRule = TypeVar("AnyRule", bound=Rule)

RULES: dict[type[Op], list[Rule]] = {}


class NeedsOpsetError(UnsupportedError):
    def __init__(self, what: str, opset: int) -> None:
        super().__init__(f"{what} needs opset {opset} or later")
        self.opset = opset


def exports(*kinds: type[Op], first: bool = False) -> Callable[[AnyRule], AnyRule]:
    """`first` is for a rule that absorbs the producers of its operands, and so goes before the plain one."""

    def register(rule: AnyRule) -> AnyRule:
        for kind in kinds:
            rules = RULES.setdefault(kind, [])
            rules.insert(0 if first else len(rules), rule)
        return rule

    return register


def rules_for(kind: type[Op]) -> list[Rule]:
    return [rule for base in kind.__mro__ for rule in RULES.get(base, ())]
