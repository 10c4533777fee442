"""The public functions `train`, `complete` and `open`, and `Predictor`."""
