"""From a detector's outputs to boxes."""
