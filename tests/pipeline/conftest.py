import pytest
from pipeline.shared import get_ratings, run_audit


@pytest.fixture(scope="session")
def baseline():
    """The audit of the shared table with default settings."""
    return run_audit(get_ratings())


@pytest.fixture(scope="session")
def two_bloc_audit():
    """The audit of the shared table after half of the evaluators are given a large bias."""
    table = get_ratings()
    return run_audit(table.assign(rating=table.rating + 2.5 * table.treated * (table.evaluator % 2)))
