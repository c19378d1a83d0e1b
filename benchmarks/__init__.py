"""The speed suite and the real models behind it."""
