"""What a model's numbers stand for: images, label files and quantization parameters."""
