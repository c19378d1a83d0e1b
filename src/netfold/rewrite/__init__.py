"""The rule engine. It knows no particular op."""

from netfold.rewrite.driver import rewrite
from netfold.rewrite.patterns import Apply, Chain, Pattern, Where, variable
from netfold.rewrite.rule import Outcome, Readers, Rule, Trace, decline, rule

__all__ = [
    "Apply",
    "Chain",
    "Outcome",
    "Pattern",
    "Readers",
    "Rule",
    "Trace",
    "Where",
    "decline",
    "rewrite",
    "rule",
    "variable",
]
