"""The `onednn` target."""
