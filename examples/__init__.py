"""Programs that show netfold in use. Run one from the project's folder, as in `python -m examples.generate`."""
