"""Local files, Delta tables and in-memory frames as Arrow, with a module per format."""
