import pytest
from deploy.outcomes import job

__all__ = ["job"]


@pytest.fixture(autouse=True)
def _start_local_session(spark):
    """The reference audits run in the shared session, which must start with the tests' settings."""
