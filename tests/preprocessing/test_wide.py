"""Tables with a column for each evaluator or for each item."""

import pandas as pd
import pytest
from preprocessing.tables import collect_usable

from hcf_spark.errors import InputError

WIDE = pd.DataFrame(
    {"item": ["x", "y"], "treated": [1, 0], "Ann": [4, None], "O'Neil ${x}": [2, 3], "year": 2020}
)


def test_a_wide_table_gives_a_row_for_each_filled_cell(prepare):
    prepared = prepare(WIDE, wide=True, wide_skip="year")
    expected = [("Ann", "x", 4, 1), ("O'Neil ${x}", "x", 2, 1), ("O'Neil ${x}", "y", 3, 0)]
    assert (collect_usable(prepared, "evaluator", "item", "rating", "traits"), prepared.rows_read) == (
        expected,
        3,
    )


def test_the_totals_of_a_wide_table_are_no_ratings(prepare):
    table = pd.DataFrame({"evaluator": ["a", "Total"], "x": [4, 4], "y": [2, 2], "Average": [3, 3]})
    prepared = prepare(table, wide_by="evaluator", define="treated=item = 'x'")
    assert (collect_usable(prepared, "item"), prepared.set_aside) == (["x", "y"], {"missing_evaluator": 2})


def test_a_wide_table_is_suggested_in_the_error(prepare):
    with pytest.raises(InputError, match="a column for each evaluator, add `wide`"):
        prepare(WIDE)


def test_text_and_numeric_columns_are_unpivoted_together(prepare):
    prepared = prepare(WIDE.assign(Bo=["4 - Good", "N/A"]), wide=True, wide_skip="year")
    assert (collect_usable(prepared, "rating"), prepared.set_aside) == ([4, 4, 2, 3], {"missing_rating": 1})


def test_a_long_table_is_refused_as_wide(prepare):
    with pytest.raises(InputError, match=r"none called 'evaluator' or 'rating'.*--wide"):
        prepare(WIDE.assign(rating=1), wide=True)


def test_columns_named_for_a_statistic_are_left_out_and_named(prepare):
    prepared = prepare(WIDE.assign(Max=3, **{"Final rank": [1, 2]}), wide=True, wide_skip="year")
    assert prepared.reading.skipped_columns == ("Final rank",)
    assert set(collect_usable(prepared, "evaluator")) == {"Ann", "O'Neil ${x}", "Max"}


def test_a_column_far_above_the_others_raises_a_question(prepare):
    table = WIDE.assign(Bo=[4, 1], Cy=[2, 4]).rename(columns={"year": "Summe"})
    with pytest.raises(InputError, match=r"up to 4, but 'Summe' go as high as 2020.*--wide-skip"):
        prepare(table, wide=True)
    assert prepare(table, wide=True, scale="any").usable_count == 9
