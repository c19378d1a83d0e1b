"""What native targets share: fused regions, strided views, layout and the memory plan."""
