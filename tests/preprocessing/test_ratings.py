"""Which values of the rating column are ratings."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from preprocessing.tables import collect_usable, create_ratings

from hcf_spark.errors import InputError
from hcf_spark.preprocessing.numbers import NumberFormat, parse_numbers
from hcf_spark.preprocessing.scale import Bin, detect_scale, find_excess_zeros

RNG = np.random.default_rng(0)
STARS = RNG.choice([1, 2, 3, 4, 5], 5000, p=[0.04, 0.1, 0.26, 0.35, 0.25])
OUTCOMES = {
    "stars": STARS,
    "binary": RNG.random(5000) < 0.1,
    "percent": RNG.normal(65, 25, 5000).clip(0, 100).round(),
    "jokes": RNG.uniform(-10, 10, 5000).round(2),
    "no neutral answer": RNG.choice([-3, -2, -1, 1, 2, 3], 5000),
    "reviews": RNG.choice([-1, 0, 1, 2], 5000),
    "promoter score": RNG.choice(11, 5000, p=np.array([6, 1, 2, 2, 3, 8, 8, 15, 20, 15, 20]) / 100),
    "story points": RNG.choice([1, 2, 3, 5, 8, 13, 20, 40, 100], 5000),
    "donations": RNG.choice([5, 10, 15, 20, 100], 5000, p=[0.3, 0.3, 0.2, 0.17, 0.03]),
    "counts": np.r_[RNG.poisson(1, 5000), 40],
    "prices": RNG.lognormal(2, 1.5, 5000).round(2),
    "tips": RNG.lognormal(1, 0.7, 5000).round(2) * (RNG.random(5000) < 0.6),
    "skating": np.r_[RNG.normal(60, 12, 2500), RNG.normal(120, 30, 2500)].round(2),
}


def create_bins(values):
    return [
        Bin(float(value), float(value), row_count)
        for value, row_count in pd.Series(values).value_counts().sort_index().items()
    ]


@pytest.mark.parametrize("outcome", OUTCOMES)
def test_valid_scales_and_unbounded_outcomes_lose_nothing(outcome):
    assert detect_scale(create_bins(OUTCOMES[outcome])) is None
    assert not list(find_excess_zeros(create_bins(OUTCOMES[outcome]), "rating"))


@pytest.mark.parametrize(
    ("outcome", "outliers"),
    [
        ("stars", [999]),
        ("stars", [44, -20]),
        ("stars", [-1] * 300 + [99] * 300),
        ("binary", [9] * 100),
        ("percent", [-1] * 200),
        ("jokes", [99] * 15000),
    ],
)
def test_codes_and_typos_lie_outside_the_scale(outcome, outliers):
    real = OUTCOMES[outcome]
    assert detect_scale(create_bins(np.r_[real, outliers])) == (real.min(), real.max())


def test_values_outside_the_scale_are_set_aside_and_shown(prepare):
    table = create_ratings(rating=np.r_[STARS[:600], 999, 99, 99], price=np.r_[np.arange(600) % 2, 9, 9, 9])
    prepared = prepare(table, controls="price", rescale=True)
    assert prepared.set_aside == {"outside_scale": 3}
    assert (prepared.reading.scale, prepared.reading.outside_scale) == ((1, 5), {"99": 2, "999": 1})
    rating, price = map(set, zip(*collect_usable(prepared, "rating", "control_0"), strict=True))
    assert (rating, sorted(price)) == ({0, 0.25, 0.5, 0.75, 1}, pytest.approx([-1, 1]))
    assert prepare(table, scale="any").set_aside == {}


def test_excess_zeros_raise_a_question_that_takes_either_answer(prepare):
    table = create_ratings(rating=np.r_[STARS[:300], [0] * 100])
    with pytest.raises(InputError, match=r"100 zeros \(25%\).*--missing-value.*--scale.*0,5"):
        prepare(table)
    assert prepare(table, missing_value=0).set_aside == {"missing_value": 100}
    assert prepare(table, scale="0,4").set_aside == {"outside_scale": (STARS[:300] == 5).sum()}


def test_a_missing_value_may_be_text_or_labelled(prepare):
    table = create_ratings(rating=["1 star", "2 stars", "Don't know", "9 - Refused", "9.0", ""])
    prepared = prepare(table, missing_value=["don't know", 9])
    assert (collect_usable(prepared, "rating"), prepared.set_aside) == (
        [1, 2],
        {"missing_rating": 1, "missing_value": 3},
    )


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["4/5", "3,5 / 5", "2 out of 5 stars"], [4, 3.5, 2]),
        (["4 - Good", "3", "1 (Bad)", "-1: Worse", "2. Poor"], [4, 3, 1, -1, 2]),
        (["80%", "7.5 %"], [80, 7.5]),
    ],
)
def test_ratings_with_a_unit_or_a_label(prepare, values, expected):
    assert collect_usable(prepare(create_ratings(rating=values)), "rating") == expected


@pytest.mark.parametrize("values", [["4/10", "4/5"], ["4", "80%"]])
def test_mixed_scales_are_both_shown(prepare, values):
    with pytest.raises(InputError, match=f"mixes scales: '{values[0]}', '{values[1]}'"):
        prepare(create_ratings(rating=values))


@pytest.mark.parametrize(
    ("decimal", "expected"),
    [
        (
            "auto",
            {
                "12": (12, NumberFormat.PLAIN),
                "TRUE": (1, NumberFormat.PLAIN),
                "1.234": (1.234, NumberFormat.POINT),
                "\u22121.5e2": (-150, NumberFormat.POINT),
                "1,234.5": (1234.5, NumberFormat.POINT),
                "0,125": (0.125, NumberFormat.COMMA),
                "1.234,5": (1234.5, NumberFormat.COMMA),
                "1 234,5": (1234.5, NumberFormat.COMMA),
                "1,234": (1.234, NumberFormat.AMBIGUOUS),
                "4 5": (None, NumberFormat.TEXT),
                "1,2,3": (None, NumberFormat.TEXT),
                "-": (None, NumberFormat.TEXT),
                "1,2": (1.2, NumberFormat.CHOICES),
                "2,2": (2.2, NumberFormat.COMMA),
            },
        ),
        (",", {"1,234": (1.234, NumberFormat.PLAIN), "1.234": (1234, NumberFormat.PLAIN)}),
        (".", {"1,234": (1234, NumberFormat.PLAIN), "1.234": (1.234, NumberFormat.PLAIN)}),
    ],
)
def test_numbers_stored_as_text(decimal, expected):
    values, formats = parse_numbers(pa.array(list(expected)), decimal)
    actual = zip(pa.array(values, from_pandas=True).to_pylist(), formats, strict=True)
    assert list(actual) == list(expected.values())


@pytest.mark.parametrize(
    ("values", "decimal"), [(["1,234", "2"], "auto"), (["1,5", "2.5"], "auto"), (["1,5", "2"], ".")]
)
def test_an_ambiguous_mark_is_refused(prepare, values, decimal):
    with pytest.raises(InputError, match=f"'{values[0]}'.*--decimal"):
        prepare(create_ratings(rating=values), decimal=decimal)
