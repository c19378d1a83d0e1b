"""The result of a verification."""

from __future__ import annotations

from dataclasses import dataclass

from netfold.verification.comparison import Comparison


@dataclass(frozen=True)
class Report:
    """`subject` was compared with `oracle` on `inputs`, each described in words. `notes` qualify the verdict."""

    subject: str
    oracle: str
    inputs: tuple[str, ...]
    tolerance: float
    outputs: tuple[Comparison, ...]
    notes: tuple[str, ...] = ()

    @property
    def ok(self) -> bool:
        return all(output.ok for output in self.outputs)

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        verdict = "OK: {} matches {}" if self.ok else "MISMATCH: {} differs from {}"
        return "\n".join(
            [
                verdict.format(self.subject, self.oracle),
                *(f"  input {description}" for description in self.inputs),
                *(f"  output {output}" for output in self.outputs),
                f"  allowed: floats within {self.tolerance:g} of each output's largest value, integers exact",
                *(f"  note: {note}" for note in self.notes),
            ]
        )
