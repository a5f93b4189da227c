"""The checks that fail quickly, before any heavy work."""

from contextlib import suppress
from typing import TYPE_CHECKING

from hcf_spark.config import Job
from hcf_spark.errors import OutputError
from hcf_spark.stopwatch import Stopwatch
from hcf_spark.system.spark_status import is_launched_by_platform

if TYPE_CHECKING:
    from hcf_spark.estimator import EvaluatorBias


def create_estimator(job: Job) -> "EvaluatorBias":
    """Check that the job's output is writable, and return its estimator."""
    from hcf_spark.audit import open_store
    from hcf_spark.estimator import EvaluatorBias

    settings = job.get_settings()
    if is_launched_by_platform():  # a cluster manager fails an application that never starts its session
        from hcf_spark.spark.platform import get_platform
        from hcf_spark.spark.scratch import find_private_scratch
        from hcf_spark.spark.session import get_session

        with Stopwatch()("Start Spark"):
            spark = get_session()
        if not (job.scratch or get_platform(spark).has_shared_disk):
            with suppress(OutputError):  # raised again if the audit needs scratch space
                settings["scratch"] = find_private_scratch(spark, job.output)
    if job.output:
        optional = {"owner_impact": job.cluster, "period_effects": job.period, "group_effects": job.group_by}
        open_store(job.output).check_writable([name for name, setting in optional.items() if not setting])
    return EvaluatorBias(**settings)
