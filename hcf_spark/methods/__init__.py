"""The `calibrated` and `paper` estimators."""
