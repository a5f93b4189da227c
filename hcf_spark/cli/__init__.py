"""Arguments in, message and exit code out."""
