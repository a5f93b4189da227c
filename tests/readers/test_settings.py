"""The settings that say how a table is read, in Python and on the command line."""

import pytest
from readers.samples import parse_job

from hcf_spark.config import Settings
from hcf_spark.errors import SettingsError


def test_a_repeated_option_is_a_list():
    arguments = [
        "--treatment",
        "a,b",
        "--treatment",
        "c",
        "--missing-value",
        "-1",
        "--missing-value",
        "99",
        "--define",
        "c=x = y",
        "--scale",
        "-5..5",
    ]
    expected = Settings(treatment=["a,b", "c"], missing_value=[-1, 99], define={"c": "x = y"}, scale=(-5, 5))
    assert parse_job(["ratings.csv", *arguments]).get_settings() == dict(expected)
    assert (expected.treatments, expected.definitions) == (("a,b", "c"), [("c", "x = y")])


def test_one_trait_stays_a_plain_name():
    assert parse_job(["ratings.csv", "--treatment", "new"]).treatment_col == "new"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method": "paper", "treatment": ["a", "b"]}, "takes one trait"),
        ({"method": "paper", "each_level": True}, "`each_level` works only"),
        ({"method": "paper", "time": "at", "period": "week"}, "`period` works only"),
        ({"period": "week"}, "`period` needs `time`"),
        ({"each_level": True, "treated_value": "a"}, "drop `treated_value`"),
        ({"treatment": [f"t{i}" for i in range(31)]}, "from 1 to 30"),
        ({"define": "home"}, "NAME=SQL"),
        ({"scale": "5,1"}, "lowest and the highest"),
    ],
)
def test_conflicting_settings_are_rejected(settings, message):
    with pytest.raises(SettingsError, match=message):
        Settings.parse(settings)
