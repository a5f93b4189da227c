"""Calls the wheel's entry point as Databricks does, with caching refused as on its serverless compute."""

import sys
from pkgutil import resolve_name

from pyspark.sql.connect.catalog import Catalog
from pyspark.sql.connect.dataframe import DataFrame


def raise_unsupported(*_, **__):
    raise NotImplementedError("not supported on serverless compute")


for method in ("cache", "persist", "unpersist", "checkpoint", "localCheckpoint"):
    setattr(DataFrame, method, raise_unsupported)
Catalog.cacheTable = raise_unsupported

entry_point = resolve_name(sys.argv.pop(1))
try:
    entry_point()
except SystemExit as error:
    raise AssertionError("a wheel task fails on SystemExit") from error
