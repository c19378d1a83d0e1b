"""netfold: an inference compiler."""
