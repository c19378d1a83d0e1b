"""Other libraries' interfaces, served by netfold."""
