import pytest


@pytest.fixture(params=["driver", pytest.param("spark", marks=[pytest.mark.spark, pytest.mark.exhaustive])])
def session(request):
    """None, and a Spark session."""
    return request.getfixturevalue("spark") if request.param == "spark" else None
