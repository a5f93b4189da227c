"""The Spark SQL of `where` and `define`: the rules of both engines, and its evaluation without Spark."""
