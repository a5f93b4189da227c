"""Run every command and every local input type with pyspark blocked. See test_subprocess.py."""

import json
import shutil
import sys
from pathlib import Path

COMMANDS = """
simulate marketplace --ratings 12000 --evaluators 120 --items 300 --effect -1.5 --output shop
run shop/ratings --output audit --run-id first --where item%10!=0
run shop/ratings --output audit --run-id second
check shop/ratings --trials 1 --output audit
report audit --html report.html --csv effects.csv
explain audit 7 --html evaluator.html
runs audit
compare audit --csv changes.csv
cases audit --csv cases.csv
"""


def main():
    assert shutil.which("java") is None
    sys.modules.update(pyspark=None, py4j=None, delta=None)  # importing one raises ModuleNotFoundError
    import pandas as pd
    import polars as pl
    import pyarrow as pa

    from hcf_spark import EvaluatorBias, read_audit
    from hcf_spark.cli.main import app

    for line in COMMANDS.strip().splitlines():
        assert not app(line.split(), standalone_mode=False), line
    frame = pd.read_parquet("shop/ratings")
    frame.to_csv("ratings.csv", index=False)
    inputs = {
        "path": "ratings.csv",
        "pandas": frame,
        "polars": pl.from_pandas(frame),
        "arrow": pa.table(frame),
    }
    for name, ratings in inputs.items():
        EvaluatorBias().fit(ratings).write("python", name)
    audits = {"command": read_audit("audit")} | {name: read_audit("python", name) for name in inputs}
    thetas = {
        name: audit.to_arrow().sort_by("evaluator")["theta"].to_pylist() for name, audit in audits.items()
    }
    Path("thetas.json").write_text(json.dumps(thetas))


if __name__ == "__main__":
    main()
