"""Algorithm 1 as published."""
