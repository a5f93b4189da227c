"""JSON, workbooks, Stata, SPSS and archives."""

import bz2
import gzip
import io
import json
import lzma
from datetime import date

import openpyxl
import pandas as pd
import pyarrow as pa
import pyreadstat
import pytest
from readers.samples import CSV, JSON_LINES, NAMES, RECORDS, ROWS, build_workbook, build_zip, run_on_engines

from hcf_spark.errors import InputError

pytestmark = run_on_engines("spark", "uri")

FORMATS = {
    "lines": JSON_LINES,
    "windows": "\ufeff// Spring\r\n" + JSON_LINES.replace("\n", "\r\n\r\n"),
    "array": json.dumps(RECORDS, indent=2),
    "indented": "\n".join(json.dumps(record, indent=2) for record in RECORDS),
    "json.gz": gzip.compress(JSON_LINES.encode()),
    "gz": gzip.compress(CSV.encode()),
    "bz2": bz2.compress(CSV.encode()),
    "xz": lzma.compress(CSV.encode()),
    "zst": pa.compress(CSV.encode(), "zstd", asbytes=True),
    "zip": build_zip({"data/ratings.csv": CSV, "README.txt": "x", "__MACOSX/._ratings.csv": "x"}),
    "parquet.gz": gzip.compress(pd.DataFrame(RECORDS).to_parquet()),
    "xlsx.zip": build_zip({"book.xlsx": build_workbook(ratings=[NAMES, *ROWS])}),
    "xlsx": build_workbook(
        notes=[["About"]], empty=[], scores=[["Spring"], [], NAMES, *ROWS[:2], [], ROWS[2]]
    ),
}


@pytest.mark.parametrize("name", FORMATS)
def test_the_format_is_detected_from_the_content(read_content, name):
    assert read_content(FORMATS[name], "it's [1] *.data") == (NAMES, ROWS)


def test_a_nested_json_field_is_a_column(read_content):
    content = '{"user": {"id": 7, "tags": [1]}, "rating": 4.5}\n\n{"user": {"id": "x"}, "Treated": true}\n'
    names, rows = read_content(content, expected=("user.id", "rating", "treated"))
    table = pd.DataFrame(rows, columns=names, dtype=object)[["user.id", "rating", "Treated"]]
    assert sorted(table.to_numpy().tolist()) == [["7", "4.5", None], ["x", None, "true"]]


def test_a_json_field_may_first_occur_after_the_sample_or_in_another_part(read_content):
    parts = {"a.json": '{"item": 1}\n' * 1500 + '{"rating": 2}\n', "b.json": '{"treated": 1, "item": 3}\n'}
    names, rows = read_content(parts)
    assert (names, set(rows)) == (NAMES[1:], {("1", None, None), (None, "2", None), ("3", None, "1")})


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_json_may_have_another_encoding(read_content, encoding):
    assert read_content(json.dumps(RECORDS, ensure_ascii=False).encode(encoding), encoding=encoding) == (
        NAMES,
        ROWS,
    )


def test_workbook_cells_are_read_as_displayed(read_content):
    _, rows = read_content(build_workbook(a=[NAMES, [7, date(2026, 1, 31), 1.234, True]]), decimal=",")
    assert rows == [("7", "2026-01-31", "1,234", "True")]


def test_one_workbook_may_hold_the_ratings_and_the_items(read_content):
    years = {f"y{year}": [NAMES[:3], ["a", 1, year]] for year in (4, 5)}
    workbook = build_workbook(**years, films=[["item", "treated"], [1, 0]])
    with pytest.raises(InputError, match=r"several sheets.*'y4', 'y5'.*--sheet"):
        read_content(workbook)
    with pytest.raises(InputError, match=r"no sheet 'y6'.*'y4', 'y5', 'films'"):
        read_content(workbook, sheet="y6")
    assert read_content(workbook, sheet="Y5")[1] == [("a", "1", "5")]
    assert read_content(workbook, expected=("item", "treated"), role="items")[1] == [("1", "0")]


@pytest.mark.parametrize(
    ("write", "options"),
    [(pyreadstat.write_dta, {}), (pyreadstat.write_dta, {"version": 10}), (pyreadstat.write_sav, {})],
    ids=["stata", "stata 10", "spss"],
)
def test_labelled_codes_are_numbers_in_a_rating_and_labels_in_a_trait(read_rows, tmp_path, write, options):
    table = pd.DataFrame({"evaluator": [1, 2], "rating": [1, 2], "sex": [1, 2]})
    labels = {"evaluator": {1: "Ann", 2: "Bo"}, "rating": {1: "Bad", 2: "Good"}, "sex": {1: "M", 2: "F"}}
    write(table, str(tmp_path / "survey"), variable_value_labels=labels, **options)
    assert read_rows(tmp_path / "survey", *table) == [(1, 1, "M"), (2, 2, "F")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (gzip.compress(CSV.encode())[:-12], "not a valid gzip file"),
        (build_zip({"a.csv": CSV, "b.csv": CSV}), "zip archive of 2 files.*'a.csv', 'b.csv'"),
        (JSON_LINES + '{"item": \n' + JSON_LINES, "starts as JSON, but is invalid"),
        (b"\xd0\xcf\x11\xe0 locked", "seems to be a workbook"),
        (b"<stata_dta> truncated", "seems to be a Stata file"),
        (b"$FL2 truncated", "seems to be an SPSS file"),
        ({"a.csv": CSV, "b.json": JSON_LINES}, "b.json is json, but the first part is csv"),
    ],
    ids=["gzip", "zip", "json", "workbook", "stata", "spss", "mixed"],
)
def test_an_error_names_the_detected_format(read_content, content, message):
    with pytest.raises(InputError, match=message):
        read_content(content)


def test_a_wide_table_without_ids_or_a_header_gets_row_numbers(read_content):
    parts = {"a.xlsx": build_workbook(a=[[1, -7.5, 99], [2, 3, 4]]), "b.csv": "3,5,6\n"}
    names, rows = read_content(
        parts, expected=("row",), wide_by="evaluator", evaluator="row", columns="count,..."
    )
    assert names == ["count", "1", "2", "row"]
    assert rows == [("1", "-7.5", "99", "1"), ("2", "3", "4", "2"), ("3", "5", "6", "3")]


def test_a_merged_cell_fills_the_rows_that_it_spans(read_content):
    workbook, content = openpyxl.Workbook(), io.BytesIO()
    for row in [[], [None, *NAMES], [None, "a", "x", 1, 1], [None, "b", None, 2], [None, "c", "y", 3]]:
        workbook.active.append(row)
    for cells in ("C3:C4", "E3:E4"):
        workbook.active.merge_cells(cells)
    workbook.save(content)
    assert read_content(content.getvalue())[1] == [
        ("a", "x", "1", "1"),
        ("b", "x", "2", "1"),
        ("c", "y", "3", None),
    ]


def test_a_rounded_number_in_a_workbook_keeps_its_exponent(read_content):
    assert read_content(build_workbook(a=[NAMES, [1.30094e18, 1, 2, 0]]))[1][0][0] == "1.30094e+18"


@pytest.mark.parametrize("write", [pyreadstat.write_dta, pyreadstat.write_sav])
def test_the_label_of_a_non_answer_is_kept_until_a_setting_decides_it(read_rows, tmp_path, write):
    labels = {"rating": {5: "Good", 6: "Don't know"}}
    write(pd.DataFrame({"rating": [4, 5, 6]}), str(tmp_path / "survey"), variable_value_labels=labels)
    assert set(read_rows(tmp_path / "survey", "rating")) == {("4",), ("5",), ("6 - Don't know",)}
    assert read_rows(tmp_path / "survey", "rating", missing_value=6) == [(4,), (5,), (6,)]


@pytest.mark.parametrize("separator", [" ", "\t", ","])
def test_row_names_without_a_header_cell_are_a_column(read_content, separator):
    content = '"item" "rating"\n"1" "a" 4\n"2" "b" 5\n'.replace(" ", separator)
    assert read_content(content) == (["column 1", "item", "rating"], [(None, "a", "4"), (None, "b", "5")])


def test_decimal_commas_are_not_taken_for_row_names(read_content):
    with pytest.raises(InputError, match="it has 3 values, and the header has 2"):
        read_content("item,rating\n1,4,5\n2,3,5\n")
