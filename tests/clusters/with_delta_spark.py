"""The half of test_two_writers.py that needs a JVM of its own. Prints its observations as JSON."""

import json
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from clusters.jars import get_delta_config
from pyspark.sql import functions as F
from storage.samples import make_check, make_run, make_table, read_thetas, write_run, write_until_killed

from hcf_spark.audit import open_store
from hcf_spark.errors import OutputError
from hcf_spark.spark.platform import get_platform
from hcf_spark.spark.session import get_session
from hcf_spark.spark.table import SparkTable

root = Path(sys.argv[1])
# On tables of four rows, compiling costs more than it saves.
interpreted = {"spark.sql.codegen.wholeStage": "false", "spark.sql.codegen.factoryMode": "NO_CODEGEN"}
spark = get_session({**get_delta_config(), **interpreted, "spark.sql.warehouse.dir": str(root / "warehouse")})
observed = {"has_delta_spark": get_platform(spark).has_delta}

deltalake_store = open_store(root / "by deltalake", spark)
write_until_killed(spark, deltalake_store, "runs", "a", theta=2)
observed["after_kill"] = read_thetas(deltalake_store)
observed["finished_at"] = deltalake_store.list_runs()[0].finished_at.isoformat()


def write_with_new_column(run, out=root / "by delta-spark"):
    effects = SparkTable(make_table(spark, run).rows.withColumn("added", F.lit(5)))
    open_store(out, spark).write(run, {"effects": effects})


with ThreadPoolExecutor() as pool:
    futures = [pool.submit(write_with_new_column, run) for run in (make_run("b", 3), make_run("c", 4))]
    for done in futures:
        done.result()
write_run(spark, deltalake_store, "a", theta=5)
deltalake_store.write_check(make_check(1))

schema = open_store("default", spark)
write_run(spark, schema, "a", theta=1)
write_with_new_column(make_run("a", 2), "default")
observed["in_schema"] = [read_thetas(schema), spark.table("effects").select("theta", "added").collect()]

damaged = open_store(shutil.copytree(root / "by delta-spark", root / "damaged"), spark)
for file in (root / "damaged" / "runs" / "run_id=b").glob("*.parquet"):
    file.write_bytes(b"garbage")
observed["undamaged"] = [run.run_id for run in damaged.list_runs()]
effects = damaged.read("c")[1]["effects"]
observed["selected"] = effects.filter("evaluator", ["7"]).select(["theta", "run_id"]).to_pylist()

try:
    open_store(root / "unrelated", spark).check_writable()
except OutputError as error:
    observed["unrelated"] = str(error)
print(json.dumps(observed))
