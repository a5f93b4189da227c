"""Any source as a Spark DataFrame."""
