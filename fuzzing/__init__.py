"""Long searches for faults: `make fuzz`. The tests run a quick cut of each."""
