"""The results of a verification and of an export."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from netfold.verification.comparison import Comparison


@dataclass(frozen=True)
class Report:
    """`subject` was compared with `oracle` on `inputs`, each described in words. `notes` qualify the verdict.

    `allows_rounding` says that outputs could also differ by what the rounding of quantised activations explains.
    """

    subject: str
    oracle: str
    inputs: tuple[str, ...]
    tolerance: float
    outputs: tuple[Comparison, ...]
    notes: tuple[str, ...] = ()
    allows_rounding: bool = False

    @property
    def ok(self) -> bool:
        return all(output.ok for output in self.outputs)

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        verdict = "OK: {} matches {}" if self.ok else "MISMATCH: {} differs from {}"
        rounding = "; or, after quantised layers, what other rounding explains on these inputs" * self.allows_rounding
        return "\n".join(
            [
                verdict.format(self.subject, self.oracle),
                *(f"  input {description}" for description in self.inputs),
                *(f"  output {output}" for output in self.outputs),
                f"  allowed: floats within {self.tolerance:g} of each output's largest value, integers exact{rounding}",
                *(f"  note: {note}" for note in self.notes),
            ]
        )


@dataclass(frozen=True)
class ExportReport:
    """`files` are the model and then its data. `check` is None where the file was not compared, and a note says why."""

    files: tuple[str, ...]
    format: str
    ops_before: Mapping[str, int]
    ops_after: Mapping[str, int]
    bytes_before: int | None
    bytes_after: int
    check: Report | None
    notes: tuple[str, ...] = ()
    usage: tuple[str, ...] = ()  # lines of Python that call the file

    @property
    def ok(self) -> bool:
        return self.check is None or self.check.ok

    @property
    def error(self) -> float | None:
        """The largest difference from the source, as a share of that output's largest value."""
        return None if self.check is None else max(output.error for output in self.check.outputs)

    def __str__(self) -> str:
        earlier = "" if self.bytes_before is None else f"{self.bytes_before:,} -> "
        return "\n".join(
            [
                f"wrote {' and '.join(self.files)} ({self.format})",
                f"  ops: {sum(self.ops_before.values()):,} -> {sum(self.ops_after.values()):,}",
                f"  bytes: {earlier}{self.bytes_after:,}",
                *(f"  note: {note}" for note in self.notes),
                *([] if self.check is None else [str(self.check)]),
                *(["To call it:", *(f"  {line}" for line in self.usage)] if self.usage else []),
            ]
        )
