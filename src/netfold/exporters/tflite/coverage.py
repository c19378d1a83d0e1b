"""The table of builtin ops in docs/tflite-export.md. `python -m netfold.exporters.tflite.coverage` prints it."""

from __future__ import annotations

from netfold.exporters.tflite.kernels import KERNELS


def table() -> str:
    rows: dict[tuple[tuple[str, ...], ...], list[str]] = {}
    for kind, kernel in sorted(KERNELS.items()):
        rows.setdefault((kernel.litert, kernel.onert), []).append(kind)
    lines = (
        f"| {' | '.join(', '.join(names) or 'none' for names in (kinds, *types))} |\n" for types, kinds in rows.items()
    )
    return "| Builtin ops | Types in TFLite | Types in circle |\n|---|---|---|\n" + "".join(lines)


if __name__ == "__main__":
    print(table(), end="")
