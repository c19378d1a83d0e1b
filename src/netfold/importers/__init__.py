"""Importers: each turns one source format into the canonical graph."""
