"""From a wrong output to the first wrong layer, its cause, and a small model that shows it."""
