import pytest
from deploy.outcomes import job
from deploy.servers import start_connect_server

__all__ = ["job"]


@pytest.fixture(scope="session")
def connect_url(tmp_path_factory):
    """One Spark Connect server for all tests. Mark each of them `spark`, so that they run in one worker."""
    with start_connect_server(tmp_path_factory.mktemp("connect"), {}) as url:
        yield url
