"""The manual's commands for well-known files, on small files with the same layout."""

import gzip
import json
import re
import shlex
from pathlib import Path

import pytest
from readers.samples import build_workbook, parse_job, run_on_engines

from hcf_spark.config import Settings
from hcf_spark.engine.batches import ArrowBatches
from hcf_spark.preprocessing.prepare import list_expected_columns, prepare_ratings

MANUAL = (Path(__file__).parents[2] / "docs" / "input.md").read_text()
COMMANDS = [shlex.split(line) for line in re.findall(r"^hcf-spark run (.*)", MANUAL, re.MULTILINE)]
RATINGS = [(user, item, user + item) for user in (1, 2, 3) for item in (1, 2)]


def format_lines(template):
    return "".join(template.format(*row) + "\n" for row in RATINGS).encode()


def format_json_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


FILES = {
    "u.data": format_lines("{}\t{}\t{}\t881250949"),
    "u.item": "1|Café, Le (1995)|01-Jan-1995||x?y|0|1|0\n2|Heat (1995)|01-Jan-1995||x?z|0|0|1\n".encode(
        "latin-1"
    ),
    "ratings.dat": format_lines("{}::{}::{}::978300760"),
    "movies.dat": "1::Café, Le (1995)::Drama|Crime|War\n2::Heat: 2 (1995)::Crime|Action\n".encode("latin-1"),
    "yelp_academic_dataset_review.json": format_json_lines(
        {"user_id": f"u{user}", "business_id": f"b{item}", "stars": float(rating), "text": 'Good,\n"very"'}
        for user, item, rating in RATINGS
    ),
    "yelp_academic_dataset_business.json": format_json_lines(
        {"business_id": f"b{item}", "stars": 1.5, "is_open": item % 2, "hours": {"Monday": "8:0-18:30"}}
        for item in (1, 2)
    ),
    "Books_5.json.gz": gzip.compress(
        format_json_lines(
            {"overall": rating, "verified": item == 1, "reviewerID": f"A{user}", "asin": f"000{item}"}
            for user, item, rating in RATINGS
        )
    ),
    "jester-data-1.xls": build_workbook(jokes=[[2, user + 1, *[99] * 49, user + 2] for user in (1, 2, 3)]),
    "survey.csv": b'Q1,Q2,Q3,Q4\nWho?,Which?,How good?,New?\n"{""ImportId"":""QID1""}",a,b,c\n'
    + "".join(
        f"r{user},p{item},{rating} - Fair,{'Yes' if item == 1 else 'No'}\n" for user, item, rating in RATINGS
    ).encode(),
    "scores.xlsx": build_workbook(
        Heats=[["entry", "local"]],
        Final=[["Entry", "Local", "Ann", "Bo", "Cy"], [1, True, 2, 3, 4], [2, False, 3, 4, 5]],
    ),
}


@run_on_engines("spark")
@pytest.mark.parametrize("arguments", COMMANDS, ids=lambda arguments: arguments[0])
def test_each_command_reads_its_files(read_arrow, tmp_path, monkeypatch, arguments):
    monkeypatch.chdir(tmp_path)
    for name in FILES.keys() & arguments:
        Path(name).write_bytes(FILES[name])
    job = parse_job(arguments)
    options = job.get_settings()
    settings = Settings.parse(options)
    ratings, items = (
        path and ArrowBatches(read_arrow(path, list_expected_columns(settings, role), role, **options)[0])
        for role, path in {"ratings": job.ratings, "items": job.items}.items()
    )
    rows = prepare_ratings(ratings, items, None, settings).rows.table.to_pandas().query("set_aside < 0")
    assert sorted(rows.rating) == sorted(rating for *_, rating in RATINGS)
    assert [rows[column].nunique() for column in ("evaluator", "item", "traits")] == [3, 2, 2]
