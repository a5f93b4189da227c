"""spark-submit jobs/audit.py --config conf/example.yaml

Takes the arguments of `hcf-spark run`.
"""

import sys

from hcf_spark.cli.main import main

if __name__ == "__main__":
    main(["run", *sys.argv[1:]])
