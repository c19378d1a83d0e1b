"""The op cases that a format does not get right, by name and with the reason, and the tests' way of sizing a case.

A list has a paragraph for each reason: its words, and then the cases. `NAME` stands for every sizing, and
`NAME@dynamic` for one. A module that reads a list writes it again when it is run, as by
`python -m tests.ncnn.test_cases`, and the diff then shows what was gained and lost.
"""

import re
import textwrap

from tests.cases import CASES


def sizings(name):
    return ("fixed", "dynamic", "stretched")[: 3 if CASES[name].stretch else 2]


WAYS = [(name, sizing) for name in CASES for sizing in sizings(name)]


def sized(name, sizing):
    """The case, and the feeds that one file of it must take."""
    case = CASES[name]
    if sizing == "stretched":
        return case.stretchable(), [case.stretched_feeds(growth) for growth in (0, 1, 2, 5)]
    return case.symbolic() if sizing == "dynamic" else case, [case.feeds]


def reason_of(refusal):
    """The first reason in an exporter's error, without the particulars of the case."""
    label, reason = re.fullmatch(r"  (\S+) at .*?: (.*)", str(refusal).splitlines()[1]).groups()
    reason = re.sub(r"(pad by|the size|hold|computed from) [^;,]*(, \d+\)[^;,]*)*", r"\1 ...", reason)
    return f"{label}: {reason}" if "has no such" in reason else reason


def read_list(path):
    """The reason by name and sizing."""
    reasons = {}
    for paragraph in path.read_text().split("\n\n"):
        reason, names = paragraph.split("\n", 1)
        for name, _, sizing in (word.partition("@") for word in names.split()):
            reasons |= {(name, each): reason for each in ([sizing] if sizing else sizings(name))}
    return reasons


def write_list(path, outcome, ways=WAYS):
    """`outcome(name, sizing)` is None, or why the file does not give the case's answer."""
    reasons, words = {way: outcome(*way) for way in ways}, {}
    for (name, sizing), reason in reasons.items():
        everywhere = all(reasons.get((name, each), reason) == reason for each in sizings(name))
        words.setdefault(reason, {})[name if everywhere else f"{name}@{sizing}"] = None
    wrap = textwrap.TextWrapper(120, "  ", "  ", break_long_words=False, break_on_hyphens=False)
    path.write_text("\n".join(f"{key}\n{wrap.fill(' '.join(words[key]))}\n" for key in sorted(filter(None, words))))
