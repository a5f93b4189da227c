"""The ratings partitioned by evaluator and by item, with duplicates, connected components and markets."""
