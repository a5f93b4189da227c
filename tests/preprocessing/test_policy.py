"""A value with one reading is read, and one with two raises a question. Nothing common is dropped or merged."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from preprocessing.tables import collect_usable, create_ratings

from hcf_spark.config import Settings
from hcf_spark.engine.batches import ArrowBatches
from hcf_spark.errors import InputError, SettingsError
from hcf_spark.preprocessing.prepare import prepare_ratings, validate_settings

STARS = np.tile([1, 2, 3, 3, 4, 4, 5, 5], 100)
SCALES = [
    *(range(low, high + 1) for low in (0, 1) for high in (3, 4, 5, 7, 9, 10, 20, 100)),
    *(range(-high, high + 1) for high in (1, 2, 3, 5)),
    range(0, 101, 10),
    np.arange(1, 11) / 2,
    [-1, 0, 1, 2],
    [1, 3, 9],
    [1, 2, 3, 5, 8],
    [0, 1, 2, 4, 8, 16],
    [1, 2, 3, 5, 8, 13, 20, 40, 100],
    [1, 2, 3, 4, 5, 6, 7, 8, 10, 12],
]


def prepare_on_driver(table):
    """Return the prepared rows, or None if the table raises a question."""
    try:
        return prepare_ratings(ArrowBatches(pa.table(table)), None, None, Settings())
    except InputError:
        return None


def test_no_rating_on_an_ordinary_scale_is_dropped():
    rng, results = np.random.default_rng(0), []
    for scale in SCALES * 5:
        shares = rng.dirichlet(np.full(len(scale), rng.choice([0.5, 2, 10])))
        results.append(prepare_on_driver(create_ratings(rating=rng.choice(scale, 600, p=shares))))
    assert all(prepared.usable_count == 600 for prepared in filter(None, results))
    assert results.count(None) < 0.05 * len(results)


def test_distinct_ids_never_merge():
    rng, refusal_count = np.random.default_rng(0), 0
    spellings = [
        str,
        "{:020d}".format,
        "{:x}".format,
        "{:X}".format,
        "u{}".format,
        "#{}".format,
        "{}.10".format,
    ]
    roundings = [
        float,
        np.float32,
        "{:.5E}".format,
        lambda id_: repr(float(id_)),
        lambda id_: id_ // 10**4 * 10**4,
    ]
    for _ in range(5):
        small_ids = rng.choice(300, 30, replace=False).tolist()
        ids = sorted({spell(id_) for id_ in small_ids for spell in spellings})
        long_ids = (int(rng.integers(10**18, 9 * 10**18)) + rng.choice(10**5, 30, replace=False)).tolist()
        for values in (ids, long_ids, list(map(str, long_ids))):
            prepared = prepare_on_driver(create_ratings(evaluator=values))
            assert sorted(collect_usable(prepared, "evaluator")) == sorted(map(str, values))
        for round_id in roundings:
            refusal_count += (
                prepare_on_driver(create_ratings(evaluator=list(map(round_id, long_ids)))) is None
            )
    assert refusal_count == 5 * len(roundings)


@pytest.mark.parametrize(
    ("ids", "message"),
    [
        (["1,30094E+18", "7", "8"], r"'1,30094E\+18' \(1 row\).*spreadsheet"),
        (["1", "1.0", "1.1"], "different ids"),
    ],
)
def test_ids_that_may_merge_raise_a_question(prepare, ids, message):
    with pytest.raises(InputError, match=f"{message}.*--exact-ids"):
        prepare(create_ratings(evaluator=ids))
    assert collect_usable(prepare(create_ratings(evaluator=ids), exact_ids=True), "evaluator") == ids


def test_a_spreadsheet_error_is_a_missing_id(prepare):
    prepared = prepare(create_ratings(evaluator=["#1", "1e+05", "#NAME?", "#NAME?", "#N/A", "#DIV/0!"]))
    assert prepared.set_aside == {"missing_evaluator": 4}
    assert prepared.reading.error_ids == {"#NAME?": 2, "#N/A": 1, "#DIV/0!": 1}


@pytest.mark.parametrize(("rated", "listed"), [("007", "7"), ("7", "007"), ("ab", "AB ")])
def test_an_unlisted_item_is_shown_with_its_near_match(prepare, rated, listed):
    ratings = create_ratings(item=["x", "y", rated, "z"])
    items = {"item": ["x", "y", listed], "treated": [1, 0, 1]}
    with pytest.raises(InputError, match=rf"'{rated}'.*'{listed}' instead \(1 row"):
        prepare(ratings, items)
    assert prepare(ratings, items, exact_ids=True).set_aside == {"item_not_listed": 2}


def test_rating_labels_match_as_trait_values_do(prepare):
    table = create_ratings(rating=["A>B", " a>b", "TRUE", "n/a", "2", "B>A"])
    with pytest.raises(InputError, match=r"'A>B' \(1 row\), 'B>A'.*--rating-labels"):
        prepare(table)
    prepared = prepare(table, rating_labels="a>b=1,B>A=-1,yes=3,N/A=0")
    assert collect_usable(prepared, "rating") == [1, 1, 3, 0, 2, -1]
    assert collect_usable(prepare(create_ratings(rating=[1, 2]), rating_labels={2: 0}), "rating") == [1, 0]


def test_two_numbers_for_one_label_are_refused():
    with pytest.raises(SettingsError, match="two numbers"):
        validate_settings(Settings(rating_labels={"Good": 1, "good": 2}))


@pytest.mark.parametrize("cell", ["6 - Don't know", "6 (N/A)", "6. Prefer not to say"])
def test_a_labelled_non_answer_raises_a_question(prepare, cell):
    table = create_ratings(rating=["1 - Didn't like it", "5 - Great", cell, cell])
    with pytest.raises(InputError, match=r"holds .6.{1,20} \(2 rows\).*--missing-value.*--scale"):
        prepare(table)
    assert prepare(table, missing_value=6).set_aside == {"missing_value": 2}
    assert prepare(table, scale="any").set_aside == {}


@pytest.mark.parametrize(("code", "row_count"), [(99, 100), (8, 2), (-1, 100)])
def test_a_frequent_or_near_code_raises_a_question(prepare, code, row_count):
    table = create_ratings(rating=np.r_[STARS, [code] * row_count])
    with pytest.raises(InputError, match=rf"'{code}' \({row_count} rows\).*--missing-value.*1,5"):
        prepare(table)
    assert prepare(table, scale="1,5").set_aside == {"outside_scale": row_count}


def test_an_evaluator_on_another_scale_keeps_their_ratings(prepare):
    ratings = np.r_[np.tile(STARS, 5), 20 * STARS[:16]]
    assert prepare(create_ratings(rating=ratings, evaluator=np.arange(len(ratings)) // 16)).set_aside == {}
    assert prepare(create_ratings(rating=ratings)).set_aside == {"outside_scale": 16}


def test_a_few_zeros_are_shown_with_their_evaluators(prepare):
    table = create_ratings(rating=np.r_[STARS, 0, 0, 0], evaluator=["a"] * len(STARS) + ["b", "c", "c"])
    reading = prepare(table).reading
    assert (reading.possible_code, reading.possible_code_count) == (0, 3)
    assert list(reading.possible_code_evaluators.items()) == [("c", 2), ("b", 1)]
    assert prepare(table, scale="0,5").reading.possible_code is None


def test_a_table_that_is_mostly_blank_is_refused_unless_a_setting_selects_the_rest(prepare):
    table = create_ratings(treated=[0, 1, None, None, None] * 20)
    with pytest.raises(InputError, match=r"only 40 of 100 rows.*60 as missing_trait.*--where"):
        prepare(table)
    assert prepare(table, where="treated IS NOT NULL").usable_count == 40


def test_rows_outside_the_window_do_not_count_as_blank(prepare):
    table = create_ratings(day=["2026-01-01"] * 96 + ["2026-02-01"] * 4, rating=[None] * 20 + [1] * 80)
    assert prepare(table, time="day", since="2026-02").usable_count == 4


def test_all_problems_are_in_one_message(prepare):
    table = create_ratings(
        evaluator=["1.3E+18", "a", "b"],
        rating=["good", "bad", "fair"],
        treated=["F", "M", "F"],
        day=["01/02/2026"] * 3,
        price=["1,234"] * 3,
    )
    expected = r"(?s)5 problems.*--exact-ids.*--rating-labels.*--treated-value.*--date-order.*--decimal"
    with pytest.raises(InputError, match=expected):
        prepare(table, time="day", controls="price")
    with pytest.raises(InputError, match=r"(?s)2 problems.*no column 'who'.*no column 'what'"):
        prepare(table, evaluator="who", item="what")


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"rating": ['[{"rating": 4}]', "[4, 5]"]}, "holds JSON or lists"),
        ({"Answer.rating1": 1, "Answer.rating2": 2}, "'Answer.rating2' are numbered"),
    ],
)
def test_a_tool_export_is_named_with_its_recipe(prepare, columns, message):
    with pytest.raises(InputError, match=f"{message}.*'Tool exports'"):
        prepare(pd.DataFrame({"evaluator": [1, 2], "item": 1, "treated": [0, 1]} | columns))
