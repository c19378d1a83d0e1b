"""Targets. Each has a `build(graph, options)` that returns an `Executable`."""
