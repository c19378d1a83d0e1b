"""The page that `netfold inspect --html` writes."""
