"""Input, scratch and output on an object store."""

import pyarrow.parquet as pq
from clusters.hosts import Host
from clusters.services import start_s3
from clusters.submit import submit_job, wait_for_effects
from deploy.outcomes import assert_agrees_with_local_run
from pyarrow.fs import S3FileSystem


def test_an_audit_on_s3_agrees_with_a_local_one_and_clears_old_scratch(job, tmp_path, monkeypatch):
    with start_s3(tmp_path, Host()) as store:
        environment = store.environment
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        files = S3FileSystem(
            access_key=environment["AWS_ACCESS_KEY_ID"],
            secret_key=environment["AWS_SECRET_ACCESS_KEY"],
            endpoint_override=environment["AWS_ENDPOINT_URL"],
            region=environment["AWS_REGION"],
        )
        stale_path = "scratch/hcf_tmp_00000000_1_1_0/ratings.parquet"
        for path in ("ratings.parquet", stale_path):
            pq.write_table(pq.read_table(job.ratings), f"audits/{path}", filesystem=files)
        locations = ["s3a://audits/ratings.parquet", "s3a://audits/out", "--scratch", "s3a://audits/scratch"]
        with submit_job(
            tmp_path, store.config, [*locations, "--config", job.config], **environment
        ) as driver:
            assert_agrees_with_local_run(wait_for_effects(driver), job)
        assert store.count_bytes("out") > store.count_bytes("scratch") == 0
