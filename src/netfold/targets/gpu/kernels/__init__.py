"""Frozen descriptions of kernels, each of which writes its own Triton source."""
