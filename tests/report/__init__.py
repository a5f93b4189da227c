"""A package, so that the benchmarks can borrow its made-up runs."""
