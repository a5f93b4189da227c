"""Delta tables in and out."""
