"""Making a float graph smaller: int8 layers, int8 weights or float16 weights."""
