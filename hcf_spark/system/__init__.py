"""Local paths, temporary directories and memory limits."""
