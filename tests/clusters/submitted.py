"""A driver program: runs jobs/audit.py, and then saves what `read_audit` gives where the test can see it.

spark-submit submitted.py EFFECTS_FILE RATINGS OUT [OPTIONS]
"""

import runpy
import sys
from pathlib import Path

import hcf_spark

effects, ratings, out, *options = sys.argv[1:]
sys.argv[1:] = [ratings, "--output", out, *options]
try:
    runpy.run_path(str(Path(hcf_spark.__file__).parents[1] / "jobs" / "audit.py"), run_name="__main__")
except SystemExit as exit_request:
    if exit_request.code:
        raise
hcf_spark.read_audit(out).to_pandas()[["evaluator", "status", "theta", "se"]].to_parquet(effects)
