"""How to start a Spark that has delta-spark. Its jars come from Maven on first use."""

from delta import configure_spark_with_delta_pip
from pyspark.sql import SparkSession


def get_delta_config():
    builder = configure_spark_with_delta_pip(SparkSession.Builder())
    return {
        "spark.jars.packages": builder._options["spark.jars.packages"],
        "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
        "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
        "spark.databricks.delta.snapshotPartitions": "1",
    }
