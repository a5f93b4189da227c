"""From the user's columns to validated rows."""

from dataclasses import replace
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from preprocessing.tables import collect_rows, collect_usable, create_ratings

from hcf_spark.config import Settings
from hcf_spark.engine.batches import ArrowBatches
from hcf_spark.errors import InputError, SettingsError
from hcf_spark.preprocessing.prepare import list_expected_columns, prepare_ratings
from hcf_spark.schema import SetAside


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (create_ratings(0), "empty: it has 0 rows"),
        (create_ratings(treated=[1, 1, 1]), "3 treated and 0 control.*--treatment"),
        (create_ratings(rating=[np.nan, np.nan]), "none of the 2 rows.*2 as missing_rating.*--rating"),
    ],
)
def test_a_table_with_nothing_to_compare_is_refused_with_its_counts(prepare, table, message):
    with pytest.raises(InputError, match=message):
        prepare(table)


@pytest.mark.parametrize(
    ("values", "settings", "treated"),
    [
        (["TRUE", "no", " Yes", "0", "1.0", "false"], {}, [True, False] * 3),
        (["F", "M", "f"], {"treated_value": "F"}, [True, False, True]),
        (["NA", "EU"], {"control_value": "NA"}, [False, True]),
        (["F", "X", "M"], {"treated_value": "F", "control_value": "M"}, [True, False]),
    ],
)
def test_spellings_of_the_trait(prepare, values, settings, treated):
    prepared = prepare(create_ratings(treated=values), **settings)
    assert collect_usable(prepared, "traits") == treated
    assert prepared.set_aside == ({"other_trait_value": 1} if "X" in values else {})


@pytest.mark.parametrize(
    ("values", "settings", "message"),
    [
        (["F", "M", "F"], {}, r"'F' \(2 rows\), 'M' \(1 row\).*--treated-value"),
        (["F", "M", "X"], {"treated_value": "F"}, "'F'.*'M'.*'X'.*--control-value"),
        ([str(i) for i in range(5000)], {}, r"^.{0,300} and more\. Set"),
    ],
)
def test_unknown_values_of_the_trait_are_listed(prepare, values, settings, message):
    with pytest.raises(InputError, match=message):
        prepare(create_ratings(treated=values), **settings)


def test_a_missing_trait_is_never_control(prepare):
    items = {"item": ["0", "1", "2", "3"], "treated": ["1", "0", None, "N/A"]}
    prepared = prepare(create_ratings(5), items)
    assert collect_usable(prepared, "evaluator", "traits") == [("0", True), ("1", False)]
    assert prepared.set_aside == {"item_not_listed": 1, "missing_trait": 2}


def test_an_item_listed_twice_doubles_no_rating(prepare):
    items = {"item": [0, 0, 0, 1, 2, 3], "treated": ["yes", "TRUE", "", "no", "no", "no"]}
    prepared = prepare(create_ratings(), items | {"owner": ["3", "3", "3", "3", None, None]}, cluster="owner")
    treated, clusters = zip(*collect_usable(prepared, "traits", "owner"), strict=True)
    assert treated == (True, False, False, False)
    assert clusters == ("3", "3", None, None)


def test_conflicting_traits_are_shown(prepare):
    with pytest.raises(InputError, match=r"item '1' more than once.*'no', 'yes'"):
        prepare(create_ratings(), {"item": [0, 1, 1], "treated": ["no", "yes", "no"]})


def test_unused_columns_and_special_characters_in_names(prepare):
    names = {"evaluator": "a.b [c]", "item": "`it'em\"", "rating": "Final Score ", "treated": "set_aside"}
    table = create_ratings(evaluator=["<script>", "=1+1", "`'"]).rename(columns=names)
    prepared = prepare(
        table.assign(rating=9, treated=1, SET_ASIDE=0, group=1),
        evaluator="A.B [C]", item=names["item"], rating="final_score", treatment="set_aside",
    )  # fmt: skip
    assert prepared.rows.column_names == ["evaluator", "item", "rating", "traits", "set_aside"]
    assert collect_usable(prepared, "evaluator", "rating", "traits") == [
        ("<script>", 0, False),
        ("=1+1", 1, True),
        ("`'", 2, False),
    ]


def test_a_wrong_or_duplicate_name_is_explained(prepare):
    with pytest.raises(InputError, match=r"--rating\) to one of: 'evaluator', 'item', 'rating', 'treated'"):
        prepare(create_ratings(), rating="score")
    with pytest.raises(InputError, match="Did you mean 'Overall Score'"):
        prepare(create_ratings().rename(columns={"rating": "Overall Score"}), rating="score")
    with pytest.raises(InputError, match="2 columns of the ratings are called 'item'"):
        prepare(pd.concat([create_ratings(), create_ratings()["item"]], axis=1))
    with pytest.raises(SettingsError, match="both name the column 'treated'"):
        prepare(create_ratings(), controls="TREATED")


@pytest.mark.parametrize(
    "blanks", [[np.nan, np.inf, -np.inf], [None, "", " ", "NA", "n/a", "NULL", "NaN", "-Infinity", "1e999"]]
)
def test_blank_ratings_are_counted(prepare, blanks):
    prepared = prepare(create_ratings(rating=[*(["1", "2"] if None in blanks else [1, 2]), *blanks]))
    assert prepared.set_aside == {"missing_rating": len(blanks)}
    assert collect_usable(prepared, "rating") == [1, 2]


def test_text_in_the_ratings_is_shown(prepare):
    with pytest.raises(InputError, match=r"not a number: '4d' \(1 row\)"):
        prepare(create_ratings(rating=["1", "4d"]))


def test_every_row_counts_under_its_first_reason(prepare):
    table = create_ratings(
        evaluator=["a", "b", "c", "c", None, "d", "e", "f"],
        item=[1, 1, 2, 2, None, None, 1, 1],
        rating=["2", "6", "99", "99", "total", "", "4", "4"],
        year=[2024] * 7 + [1999],
        price=[1, 2, 3, 4, 5, 6, None, 8],
    )
    prepared = prepare(table, where="year > 2000", controls="price", min_item_ratings=2, rescale=True)
    assert prepared.set_aside == {
        "outside_filter": 1,
        "missing_evaluator": 1,
        "missing_item": 1,
        "missing_control": 1,
        "rare_item": 2,
    }
    assert (prepared.usable_count, prepared.rows_read) == (2, 8)
    rows = {row["evaluator"]: row for row in collect_rows(prepared.rows)}
    assert (sorted(rows), rows["a"]["rating"], rows["b"]["rating"]) == (list("abce"), 0, 1)
    assert list(SetAside)[rows["e"]["set_aside"]] == SetAside.MISSING_CONTROL


@pytest.mark.parametrize("where", ["yeer > 3", "item >", "item", "name > 3"])
def test_a_bad_filter_names_its_setting(prepare, where):
    with pytest.raises(SettingsError, match="--where"):
        prepare(create_ratings(name=["a", "b"]), where=where)


def test_exact_ids_keep_a_decimal_point(prepare):
    assert collect_usable(prepare(create_ratings(evaluator=["7", "7.0"]), exact_ids=True), "evaluator") == [
        "7",
        "7.0",
    ]


def test_decimal_ids_match_integers_in_the_items(prepare):
    prepared = prepare(create_ratings(2), {"item": [Decimal("0.00"), Decimal("1.00")], "treated": [1, 0]})
    assert collect_usable(prepared, "traits") == [1, 0]


def test_several_traits_set_a_bit_each(prepare):
    table = create_ratings(sex=["F", "M", "F", "M", "F"], new=["no", "no", "yes", "yes", None])
    prepared = prepare(
        table, {"item": range(5), "far": [1, 0, 0, 0, 0]}, treatment=["sex", "new", "far"], treated_value="F"
    )
    assert prepared.traits == ("sex", "new", "far")
    assert collect_usable(prepared, "traits") == [0b101, 0b000, 0b011, 0b010]
    assert prepared.set_aside == {"missing_trait": 1}


def test_among_several_traits_a_third_value_is_not_merged(prepare):
    with pytest.raises(InputError, match="'size' mixes 1/0"):
        prepare(create_ratings(size=[0, 1, 2]), treatment=["size", "treated"], treated_value=2)


@pytest.mark.parametrize(
    ("values", "settings", "traits", "masks", "baseline"),
    [
        (["US", "FR", "us", "D'E"], {}, ("treated=D'E", "treated=FR"), [0, 2, 0, 1], "US"),
        (["US", "FR", "US"], {"control_value": "fr"}, ("treated=US",), [1, 0, 1], "FR"),
        (
            ["Drama|Crime", "Drama", "War | Crime"],
            {},
            ("treated=Crime", "treated=Drama", "treated=War"),
            [3, 2, 5],
            None,
        ),
    ],
)
def test_each_level_is_a_trait(prepare, values, settings, traits, masks, baseline):
    prepared = prepare(create_ratings(treated=values), each_level=True, **settings)
    assert (prepared.traits, collect_usable(prepared, "traits"), prepared.reading.baseline) == (
        traits,
        masks,
        baseline,
    )


@pytest.mark.parametrize(
    ("values", "settings", "message"),
    [
        (list(range(32)), {}, "at most 30 traits"),
        (["a", "b"], {"control_value": "c"}, "cannot be the baseline"),
    ],
)
def test_levels_that_cannot_be_traits_are_refused(prepare, values, settings, message):
    with pytest.raises(InputError, match=message):
        prepare(create_ratings(treated=values), each_level=True, **settings)


def test_a_defined_column_serves_in_any_role_and_sees_the_items(prepare):
    table = create_ratings(**{"judge land": ["FR", "US", "FR", "FR"]}, code=["a", "b", "c", "d"])
    items = {"item": ["A", "B", "C", "D"], "land": ["FR", "FR", "US", "FR"], "year": [2020, 2020, 2020, 1999]}
    define = [
        "item=upper(code)",
        "home=`judge land` = land",
        "rating=rating + int(home)",
        "recent=year > 2000",
    ]
    prepared = prepare(table, items, define=define, treatment="home", where="recent")
    assert collect_usable(prepared, "item", "rating", "traits") == [("A", 1, 1), ("B", 1, 0), ("C", 2, 0)]
    assert prepared.set_aside == {"outside_filter": 1}


@pytest.mark.parametrize("sql", ["yeer > 3", "1 +", "1 > 1 / (item - item)"])
def test_a_bad_definition_names_its_setting(prepare, sql):
    with pytest.raises(SettingsError, match="--define"):
        prepare(create_ratings(), define=f"treated={sql}")


def test_controls_are_numbers_or_levels(prepare):
    table = create_ratings(
        price=["1,0", "2,0", "3"], kind=["3D", "2D", "3d"], region=["NA", "", "x"], same=[0.1] * 3
    )
    prepared = prepare(table, controls="price,kind,same", group_by="region")
    assert prepared.control_levels == (0, 2, 0)
    assert collect_usable(prepared, "control_0") == pytest.approx([-(1.5**0.5), 0, 1.5**0.5])
    assert collect_usable(prepared, "control_1", "control_2", "group") == [
        (1, 0, "NA"),
        (0, 0, None),
        (1, 0, "x"),
    ]


def test_a_control_comes_out_the_same_at_any_scale_or_shift(prepare):
    values = np.array([3.0, 1, 4, 1, 5, 9000])
    table = create_ratings(rating=[1, 1, 2, 2, 3, None], small=values * 1e-9, large=1.7e12 + 1000 * values)
    expected = (values[:5] - values[:5].mean()) / values[:5].std()
    actual = collect_usable(prepare(table, controls="small,large"), "control_0", "control_1")
    np.testing.assert_allclose(actual, np.c_[expected, expected], atol=1e-6)


@pytest.mark.parametrize(
    ("values", "settings"),
    [
        (["a|b", "b", "c|a", "c"], {}),
        (["1,2", "2", "3,1", "3"], {"decimal": "."}),
        (["1;2", "2", "1, 3", "3"], {}),
    ],
)
def test_a_control_with_several_values_in_a_cell_gives_a_column_for_each(prepare, values, settings):
    prepared = prepare(create_ratings(genre=values), controls="genre", **settings)
    assert prepared.control_levels == (0, 0, 0)
    actual = collect_usable(prepared, "control_0", "control_1", "control_2")
    assert actual == [(1, 1, -1), (-1, 1, -1), (1, -1, 1), (-1, -1, 1)]


def test_two_answers_are_not_taken_for_a_decimal_comma(prepare):
    with pytest.raises(InputError, match=r"'1,2' \(1 row.*, which may be .* two answers.*--decimal"):
        prepare(create_ratings(channels=["1", "1,2", "3"]), controls="channels")


@pytest.mark.parametrize("level_count", [61, 5000])
def test_too_many_levels_are_refused(prepare, level_count):
    with pytest.raises(InputError, match=r"'name' holds text.*more than 60 levels.*--controls"):
        prepare(create_ratings(name=[f"n{i}" for i in range(level_count)]), controls="name")


def test_the_input_is_evaluated_once(workspace):
    from hcf_spark.spark.batches import SparkBatches

    random_id = "reflect('java.util.UUID', 'randomUUID') AS evaluator"
    frame = workspace.spark.range(200).selectExpr(
        random_id, "id AS item", "1 AS rating", "id < 100 AS treated"
    )
    prepared = prepare_ratings(
        SparkBatches(frame.where("evaluator < '8'"), workspace), None, None, Settings()
    )
    first = collect_usable(prepared, "evaluator")
    assert first == collect_usable(prepared, "evaluator")
    assert len(first) == prepared.usable_count == prepared.rows_read


def test_reference_evaluators_are_marked_once(prepare):
    prepared = prepare(create_ratings(), reference={"Evaluator": [1.0, 1.0, None, 3.0, 9.0]})
    assert collect_usable(prepared, "reference") == [None, True, None, True]


def test_totals_under_the_table_are_not_evaluators(prepare):
    table = create_ratings(
        evaluator=["a", "b", "All", "Total"], item=[1, 2, None, 3], treated=[0, 1, 1, None]
    )
    prepared = prepare(table)
    assert {row["evaluator"] for row in collect_rows(prepared.rows)} == {"a", "b"}
    assert prepared.set_aside == {"missing_item": 1, "missing_trait": 1}


def test_sql_reads_a_list_column_of_the_items(prepare):
    items = pa.table({"item": [0, 1, 1], "tags": [["x", "y"], None, ["y"]]})
    prepared = prepare(create_ratings(2), items, define="treated=array_contains(tags, 'x')")
    assert collect_usable(prepared, "traits") == [1, 0]


def test_results_do_not_depend_on_batch_boundaries_or_row_order(prepare):
    rng = np.random.default_rng(0)
    table = create_ratings(
        rating=np.r_[rng.integers(1, 6, 299), 99],
        treated=rng.choice(["US", "us", "FR", "DE"], 300),
        price=rng.lognormal(0, 5, 300) * rng.choice([-1, 1], 300),
        genre=rng.choice(["a|b", "B", "c"], 300),
        day=rng.choice(["01/02/2026", "13/02/2026 14:05", "2026-03-01"], 300),
    )
    settings = {"each_level": True, "controls": "price,genre", "time": "day", "since": "2026-02-02"}
    expected = prepare_ratings(ArrowBatches(pa.table(table)), None, None, Settings.parse(settings))
    expected_rows = sorted(collect_rows(expected.rows), key=str)
    actual = prepare(table.sample(frac=1, random_state=0), **settings)
    assert sorted(collect_rows(actual.rows), key=str) == expected_rows
    assert replace(actual, rows=None) == replace(expected, rows=None)


def test_expected_columns_include_those_that_sql_uses():
    settings = Settings(define="treated=land = 'FR'", controls="price", group_by="region")
    assert list_expected_columns(settings, "items") == ("item", "price", "land")
    assert list_expected_columns(settings, "reference") == ("evaluator", "land")
    assert {"rating", "region", "land"} < set(list_expected_columns(settings, "ratings"))


def test_rows_read_are_rows_used_plus_rows_set_aside(prepare):
    faults = {  # in order of precedence
        "missing_evaluator": ("evaluator", None),
        "missing_item": ("item", " "),
        "missing_rating": ("rating", "N/A"),
        "missing_value": ("rating", "?"),
        "missing_time": ("day", None),
        "outside_window": ("day", "31/12/2019"),
        "missing_trait": ("treated", None),
    }
    rng = np.random.default_rng(0)
    table = create_ratings(rating=rng.integers(2, 11, 200) / 2, day=["Jan 31, 2026"] * 200).astype(str)
    reasons = pd.Series("", table.index)
    for reason, (column, value) in reversed(faults.items()):
        is_faulty = rng.random(len(table)) < 0.1
        table.loc[is_faulty, column], reasons[is_faulty] = value, reason
    prepared = prepare(table, time="day", since="2020-01-01", missing_value="?")
    assert prepared.rows_read == len(table)
    assert prepared.set_aside == reasons[reasons != ""].value_counts().to_dict()
    assert collect_usable(prepared, "evaluator") == sorted(table.evaluator[reasons == ""])
