"""The `gpu` target: generated Triton kernels, replayed as one captured graph."""
