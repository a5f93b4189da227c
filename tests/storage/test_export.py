import csv

import pytest
from storage.samples import START, build_table

from hcf_spark.errors import OutputError
from hcf_spark.storage import export

UNCHANGED = ["7", "José", 'a "b", c', "two\nlines", "cr\rcr", " padded ", "back\\slash", "a-1", "<script>"]
FORMULAS = ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", " =1", '"=1']
REWRITTEN = ["007", "1e5", "3-4", "1.50", "9007199254740993", "'quoted"]


@pytest.mark.parametrize("session", ["driver", pytest.param("spark", marks=pytest.mark.spark)], indirect=True)
def test_ids_stay_text_in_one_csv_with_the_flagged_first(session, tmp_path):
    names = [*UNCHANGED, *FORMULAS, *REWRITTEN, "a;=1"]
    rows = [
        {"evaluator": name, "theta": -index / 7, "p_value": index * 7 % 23 / 23 or None, "group": "=2"}
        for index, name in enumerate(names)
    ]
    rows[0] |= {"flagged": True, "changed_at": START}
    path = tmp_path / "effects.csv"
    export.write_csv(build_table(session, rows), path)

    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes().startswith(b"\xef\xbb\xbf")
    with path.open(encoding="utf-8-sig", newline="") as file:
        read = list(csv.DictReader(file))
    escaped = {name: f"'{name}" for name in FORMULAS + REWRITTEN} | {"a;=1": "a;'=1"}
    thetas = {row["evaluator"]: float(row["theta"]) for row in read}
    assert thetas == {escaped.get(row["evaluator"], row["evaluator"]): row["theta"] for row in rows}
    assert {row["group"] for row in read} == {"'=2"}
    assert (read[0]["flagged"], read[0]["changed_at"]) == ("true", "2026-03-01T12:00:00.123Z")
    p_values = [float(row["p_value"] or 2) for row in read[1:]]
    assert p_values == sorted(p_values)


def test_a_failed_write_leaves_the_earlier_file(tmp_path):
    path = tmp_path / "report.html"
    path.write_text("earlier")
    with pytest.raises(RuntimeError), export.replace_atomically(path) as file:
        file.write("half")
        raise RuntimeError
    assert [each.read_text() for each in tmp_path.iterdir()] == ["earlier"]


@pytest.mark.parametrize("location", ["{}", "{}/file/report.html", "dbfs:{}/report.html"])
def test_a_path_that_cannot_be_written_gets_a_message(tmp_path, location):
    (tmp_path / "file").touch()
    with (
        pytest.raises(OutputError, match="cannot write"),
        export.replace_atomically(location.format(tmp_path)),
    ):
        pass
