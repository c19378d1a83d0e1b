"""The `onednn` target: oneDNN's primitives, with the cpu target's generated kernels for the rest."""
