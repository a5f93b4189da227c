"""Sample tables and files for the reader tests."""

import io
import json
import zipfile

import openpyxl
import pytest
import typer

from hcf_spark.cli.options import with_job

NAMES = ["evaluator", "item", "rating", "treated"]
CSV = "evaluator,item,rating,treated\n007,#1,4.5,1\nZoë,'Tis,3,\n7,b,2,0\n"
ROWS = [("007", "#1", "4.5", "1"), ("7", "b", "2", "0"), ("Zoë", "'Tis", "3", None)]
RECORDS = [dict(zip(NAMES, row, strict=True)) for row in ROWS]
JSON_LINES = "".join(json.dumps(record) + "\n" for record in RECORDS)
LONE_QUOTES = 'evaluator\titem\tnote\n1\t1\tfine\n2\t2\t"Best ever\n3\t3\tfine\n4\t4\tit is 27"\n'
CSV_FORMS = {
    "clean": CSV,
    "semicolons": CSV.replace(",", ";"),
    "tabs": CSV.replace(",", "\t"),
    "colons": CSV.replace(",", "::"),
    "Markdown fence above": "```csv\n" + CSV,
    "byte-order mark and Windows line ends": "\ufeff" + CSV.replace("\n", "\r\n"),
    "mixed line ends": CSV.replace("\n", "\r\n", 1).replace("1\n", "1\r"),
    "title": "Ratings, spring; final\n\n" + CSV,
    "title as wide as the table": "rating,of,the,spring\n,,,\n" + CSV,
    "separator line": "sep=;\n" + CSV.replace(",", ";"),
    "empty rows": CSV.replace("1\n", "1\n\n,,,\n   \n") + ",,,\n",
    "padded cells": CSV.replace(",", " , "),
    "row that ends early": CSV.replace("3,\n", "3\n"),
    "separator after the header only": CSV.replace("treated", "treated,"),
}


def run_on_engines(*spark_engines):
    """Parametrize a test over the driver and the given Spark routes, the latter as `exhaustive`."""
    marks = [pytest.mark.spark, pytest.mark.exhaustive]
    return pytest.mark.parametrize(
        "engine", ["driver", *(pytest.param(name, marks=marks) for name in spark_engines)]
    )


def build_workbook(**sheets):
    workbook, content = openpyxl.Workbook(write_only=True), io.BytesIO()
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    workbook.save(content)
    return content.getvalue()


def build_zip(members):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return content.getvalue()


def parse_job(arguments):
    jobs, app = [], typer.Typer()
    app.command()(with_job(lambda job: jobs.append(job)))
    app(arguments, standalone_mode=False)
    return jobs[0]
