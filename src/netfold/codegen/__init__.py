"""The kernel language, vector maths, machine descriptions, and the way to machine code."""
