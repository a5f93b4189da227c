"""The default estimator, with one module per step of docs/method.md."""
