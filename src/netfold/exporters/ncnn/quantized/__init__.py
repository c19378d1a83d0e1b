"""A quantised graph as one of floats, whose weights say how ncnn's int8 layers are to compute."""
