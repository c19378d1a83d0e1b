"""The `gpu` target."""
