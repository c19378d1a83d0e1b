"""The `cpu` target: generated, vectorised kernels that one native call runs on a pool of threads."""
