"""Servers that put a model behind another program's protocol."""
