"""Everything that needs pyspark: the session, scratch space, the engine, readers and the Delta writer."""
