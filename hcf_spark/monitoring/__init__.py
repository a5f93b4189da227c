"""Several runs of one output: their order, comparison, sequential tests and cases."""
