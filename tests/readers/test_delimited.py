"""Delimited text: separators, quoting, headers and encodings."""

import pytest
from readers.samples import CSV, CSV_FORMS, LONE_QUOTES, NAMES, ROWS, run_on_engines

from hcf_spark.errors import InputError, SettingsError
from hcf_spark.readers import delimited
from hcf_spark.readers.streams import MAX_LINE_LENGTH

pytestmark = run_on_engines("spark")


@pytest.mark.parametrize("form", CSV_FORMS)
def test_every_form_gives_the_same_rows(read_content, form):
    assert read_content(CSV_FORMS[form]) == (NAMES, ROWS)


def test_text_is_normalized_to_nfc_and_plain_spaces(read_content):
    _, rows = read_content("evaluator\nZo\u00eb B\nZoe\u0308 B\nZo\u00eb\u00a0B\u00a0\n")
    assert rows == [("Zo\u00eb B",)] * 3


def test_parts_may_be_empty_or_order_their_columns_differently(read_content):
    second = "Treated;rating;item;evaluator\n0;1;c;z\n"
    parts = {"a.csv": CSV, "b.csv": second, "c.csv": "", "_SUCCESS": "x", ".a.csv.crc": b"\xff"}
    assert read_content(parts) == (NAMES, [*ROWS, ("z", "c", "1", "0")])


@pytest.mark.parametrize("quote", ['""', '\\"'])
def test_quoted_separators_quotes_and_line_breaks(read_content, quote):
    _, rows = read_content(f'evaluator,item,rating,treated\n"a,{quote}b{quote}","c\nd",1,0\ne,f,2,1\n')
    assert rows == [('a,"b"', "c\nd", "1", "0"), ("e", "f", "2", "1")]


def test_quotes_may_first_occur_after_the_sample(read_content):
    _, rows = read_content(CSV + "a-rather-long-name,b,1,0\n" * 6000 + '"z,""z""","y\ny",1,0\n')
    assert (len(rows), rows[-1]) == (6004, ('z,"z"', "y\ny", "1", "0"))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_a_setting_that_the_error_names(read_content, encoding):
    assert read_content(CSV.encode(encoding), encoding=encoding) == (NAMES, ROWS)
    with pytest.raises(InputError, match="--encoding"):
        read_content(CSV.encode(encoding))


def test_an_unknown_encoding_is_rejected(read_content):
    with pytest.raises(SettingsError, match="--encoding"):
        read_content(CSV, encoding="ansi-ish")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CSV + "a,b,3,5,1\n", "line 5 .* 5 values, and the header has 4"),
        (CSV + 'a,"b,3,1\nc,d,2,0\n', "line 5 .* quote is not closed"),
        (CSV + 'short\na,"b,3,1\nc,d,2,0\n', "line 6 .* quote is not closed"),
        ("", "empty"),
        ({"a.csv": CSV, "b.csv": "film,year\nx,1999\n"}, "b.csv has the columns 'film', 'year'"),
        ("evaluator item rating treated\na b 1 0\na  1 0\n", "line 3 .* 3 values"),
    ],
)
def test_a_malformed_file_is_rejected(read_content, content, message):
    with pytest.raises(InputError, match=message):
        read_content(content)


def test_runs_of_spaces_separate_values(read_content):
    assert read_content('evaluator  item rating\n "Ann Lee"   b\t2 \n') == (
        NAMES[:3],
        [("Ann Lee", "b", "2")],
    )


def test_any_separator_can_be_given(read_content):
    assert read_content(CSV.replace(",", "<|>"), separator="<|>") == (NAMES, ROWS)


@pytest.mark.parametrize("separator", ["\t", "::", " "])
def test_a_file_without_a_header_takes_its_names_from_a_setting(read_content, separator):
    content = "1,2,3,treated\n4,5,1,control\n".replace(",", separator)
    assert read_content(content, columns=NAMES) == (
        NAMES,
        [("1", "2", "3", "treated"), ("4", "5", "1", "control")],
    )


def test_a_missing_header_is_named_with_the_first_row(read_content):
    with pytest.raises(InputError, match=r"without a header.*'1', '1193', '5'.*its 3 columns.*--columns"):
        read_content("1::1193::5\n1::661::3\n")
    with pytest.raises(InputError, match=r"gives 2 names.*has 3 columns"):
        read_content("1,1193,5\n", columns="a,b")


def test_given_names_do_not_replace_a_header(read_content):
    assert read_content(CSV, columns="a,b,c,d") == (NAMES, ROWS)


SURVEY = "evaluator,item,rating,treated\n{}" + "a,b,4 - Good,yes\n" * 5


@pytest.mark.parametrize("subheader", ["Your id,Which?,How good?,New?\nQ1,Q2,Q3,Q4\n", "id,id,1-5,0/1\n"])
def test_questions_and_units_under_the_header_are_not_rows(read_content, subheader):
    assert len(read_content(SURVEY.format(subheader))[1]) == 5


@pytest.mark.parametrize("first_row", ["a,b,four,yes\n", "a,b,NA,NA\n", "a,b,?,?\n"])
def test_a_first_row_that_may_be_a_rating_is_kept(read_content, first_row):
    assert len(read_content(SURVEY.format(first_row), missing_value="?")[1]) == 6


def test_lone_quotes_lose_no_row(read_content):
    with pytest.raises(InputError, match=r"line 3 of .*Best ever.*--quotes\) to literal"):
        read_content(LONE_QUOTES)
    assert [row[2] for row in read_content(LONE_QUOTES, quotes="literal")[1]] == [
        "fine",
        '"Best ever',
        "fine",
        'it is 27"',
    ]
    assert len(read_content(LONE_QUOTES, quotes="enclose")[1]) == 2


def test_a_review_of_several_lines_is_one_value(read_content):
    assert len(read_content('evaluator,item,note\n1,1,"Nice, cheap\nfast, good"\n')[1]) == 1


@pytest.mark.parametrize("quote", ['""', '\\"'])
def test_a_quoted_value_may_span_blocks(read_content, monkeypatch, quote):
    monkeypatch.setattr(delimited, "BLOCK_LENGTH", 50)
    note = "".join(f'line "{number}"\n\n' for number in range(30)) + "end"
    escaped = note.replace('"', quote)
    _, rows = read_content("evaluator,item,note\n" + "x,y,z\n" * 9 + f'a,b,"{escaped}"\n' * 3)
    assert rows == [("a", "b", note)] * 3 + [("x", "y", "z")] * 9


@pytest.mark.parametrize("row", ["a,b,3,5,1", 'a,"b,3,1', 'a,b,3,"1', 'a,"b"c,3,1'])
@pytest.mark.parametrize("row_count", range(20, 25))
def test_the_line_number_of_an_error_counts_earlier_blocks(read_content, monkeypatch, row, row_count):
    monkeypatch.setattr(delimited, "BLOCK_LENGTH", 40)
    with pytest.raises(InputError, match=f"line {row_count + 5} of .*{row}"):
        read_content(CSV + "a,b,1,0\n" * row_count + row + "\n" + "a,b,1,0\n" * 20)


def test_spaces_around_quotes_are_removed(read_content):
    assert read_content('evaluator,item\n  "a,b" , " c "\n')[1] == [("a,b", "c")]


def test_a_backslash_is_an_escape_only_in_a_file_that_escapes_quotes(read_content):
    assert read_content('evaluator,item\n"C:\\",\\N\n"b",c\n')[1] == [("C:\\", "\\N"), ("b", "c")]
    assert read_content('evaluator,item\n"a\\"\\\\",\\N\n')[1] == [('a"\\', "\\N")]


def test_a_row_with_only_an_unneeded_value_is_kept(read_content):
    assert read_content("evaluator,item,other\n,,x\n,,\n")[1] == [(None, None, None)]


def test_a_header_without_rows_gives_an_empty_table(read_content):
    assert read_content(",".join(NAMES)) == (NAMES, [])


def test_duplicate_names_stay_separate_columns(read_content):
    parts = {"a.csv": "item,rating,rating\na,1,2\n", "b.csv": "rating,item,rating\n3,b,4\n"}
    assert read_content(parts) == (["item", "rating", "rating"], [("a", "1", "2"), ("b", "3", "4")])


def test_a_line_at_the_length_limit_is_read(read_content):
    _, rows = read_content(f"{CSV}z,{'é' * (MAX_LINE_LENGTH - 6)},1,0\n")
    assert len(rows[-1][1]) == MAX_LINE_LENGTH - 6
