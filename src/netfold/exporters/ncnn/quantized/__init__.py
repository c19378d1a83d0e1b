"""A quantized graph as one of floats, whose weights say how ncnn's int8 layers are to compute."""
