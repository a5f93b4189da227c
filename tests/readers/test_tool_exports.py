"""The manual's recipes for exports with several answers in a row."""

import json
import re
from pathlib import Path

import duckdb
import pytest

from hcf_spark import EvaluatorBias
from hcf_spark.errors import InputError

MANUAL = (Path(__file__).parents[2] / "docs" / "input.md").read_text()
FILES = {
    "cells.csv": 'evaluator,item,treated,rating\na,x,1,"[{""rating"": 4}]"\na,y,0,"[{""rating"": 2}]"\n',
    "tasks.json": json.dumps(
        [
            {"item": item, "treated": treated, "answers": [{"evaluator": "a", "rating": rating}]}
            for item, treated, rating in (("x", 1, 4), ("y", 0, 2))
        ]
    ),
    "batch.csv": "WorkerId,Input.item1,Input.item2,Input.treated1,Input.treated2,Answer.rating1,Answer.rating2\n"
    "a,x,y,1,0,4,2\n",
}


@pytest.mark.parametrize("name", FILES)
def test_an_export_is_refused_and_its_recipe_makes_it_readable(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    Path(name).write_text(FILES[name])
    estimator = EvaluatorBias(engine="driver")
    with pytest.raises(InputError, match="Tool exports"), estimator.open_inputs(name):
        pass
    [query] = [query for query in re.findall(r"```sql\n(.*?)```", MANUAL, re.DOTALL) if name in query]
    duckdb.connect().sql(query)
    with estimator.open_inputs("ratings.parquet") as inputs:
        rows = inputs.prepared.rows.table.select(["evaluator", "item", "rating", "traits"]).to_pylist()
    assert [tuple(row.values()) for row in rows] == [("a", "x", 4, 1), ("a", "y", 2, 0)]
