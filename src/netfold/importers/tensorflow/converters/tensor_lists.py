"""Tensor lists, as recurrent layers and `map_fn` use them."""
