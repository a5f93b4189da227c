"""Every notebook runs from top to bottom, given what Databricks defines for it."""

import runpy
from types import SimpleNamespace

import pytest
import yaml
from deploy.servers import ROOT
from matplotlib.figure import Figure

from hcf_spark.simulate.marketplace import Marketplace


def write_film_inputs(directory):
    ratings = Marketplace(ratings=3_000, evaluators=12, items=600, activity_skew=0.2).world().ratings
    ratings = ratings.rename(columns={"evaluator": "user", "item": "film"})
    films = ratings.drop_duplicates("film")
    films = films.assign(director=films.treated.map({1: "Mary Field", 0: "John Field"}), year=2000)
    ratings[["user", "film", "rating"]].to_csv(directory / "reviews.csv", index=False)
    films[["film", "director", "year"]].to_csv(directory / "films.csv", index=False)
    fast_settings = {"rank": 2, "folds": 2, "iterations": 3, "dml_folds": 2, "min_item_ratings": 2}
    config = yaml.safe_load((ROOT / "conf" / "film_critics.yaml").read_text()) | fast_settings
    (directory / "films.yaml").write_text(yaml.safe_dump(config))
    files = {"reviews": "reviews.csv", "films": "films.csv", "config": "films.yaml"}
    return {widget: str(directory / name) for widget, name in files.items()}


def run_notebook(name, widget_values, spark=None):
    """Run a notebook, and check that it displays only figures and non-empty values."""
    path, values, displayed = ROOT / "notebooks" / f"{name}.py", dict(widget_values), []
    assert path.read_text().startswith("# Databricks notebook source\n")
    widgets = SimpleNamespace(
        text=lambda name, default, _="": values.setdefault(name, default), get=values.get
    )

    def display(value):
        displayed.append(value.collect() if hasattr(type(value), "collect") else value)

    namespace = {"spark": spark, "dbutils": SimpleNamespace(widgets=widgets), "display": display}
    runpy.run_path(str(path), {**namespace, "displayHTML": display}, run_name="__main__")
    assert displayed
    assert all(isinstance(value, Figure) or len(value) > 0 for value in displayed)


def test_the_film_notebook_runs_without_a_session(tmp_path, capsys):
    run_notebook("film_critics", write_film_inputs(tmp_path))
    assert "flagged" in capsys.readouterr().out.lower()


def test_the_model_judge_notebook_runs_without_a_session(capsys):
    run_notebook("model_judges", {})
    assert "flagged" in capsys.readouterr().out.lower()


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(path.stem, marks=[] if path.stem == "quick_start" else pytest.mark.exhaustive)
        for path in sorted((ROOT / "notebooks").glob("*.py"))
        if path.stem not in ("film_critics", "model_judges")
    ],
)
def test_a_notebook_runs_on_a_session(spark, name, tmp_path, capsys):
    run_notebook(name, {"output": str(tmp_path / "out"), "rank": "4"}, spark)
    assert "flagged" in capsys.readouterr().out.lower()
