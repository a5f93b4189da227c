"""`simulate`, `replicate`, `check` and the film study. The notebook runs the last from end to end, in tests/deploy."""

import errno
from dataclasses import replace

import pandas as pd
import pytest

from hcf_spark import EvaluatorBias, check_audit
from hcf_spark.cli.main import main
from hcf_spark.errors import InputError, OutputError
from hcf_spark.simulate.labour import Labour
from hcf_spark.simulate.marketplace import Marketplace
from hcf_spark.studies import simulated
from hcf_spark.studies.films import Verdict, classify_films, study_films
from hcf_spark.studies.replicate import Trial


def run_command(*arguments):
    with pytest.raises(SystemExit) as exit_info:
        main([str(argument) for argument in arguments])
    return exit_info.value.code


def test_simulate_writes_the_design_and_never_overwrites(tmp_path, capsys):
    arguments = ["simulate", "selection-2", "--output", tmp_path, "--items", 200, "--biased", 0.2]
    world = Labour(selection=2, items=200, biased=0.2).world()
    assert run_command(*arguments) == 0
    assert run_command(*arguments, "--seed", 1) == 4
    assert "never overwritten" in capsys.readouterr().err
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "ratings"), world.ratings)
    assert run_command(*arguments, "--format", "csv") == 0
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "truth.csv"), world.truth)


@pytest.mark.parametrize("file_format", ["parquet", "csv"])
def test_simulate_writes_every_chunk_of_a_marketplace_in_order(tmp_path, monkeypatch, file_format):
    monkeypatch.setattr("hcf_spark.simulate.marketplace._CHUNK_RATINGS", 500)
    monkeypatch.setattr(simulated, "_THREAD_COUNT", 3)
    design = Marketplace(ratings=5000)
    assert design.chunk_count == 10
    paths = simulated.write_simulated(design, str(tmp_path), file_format)
    assert sorted(map(str, tmp_path.iterdir())) == paths
    world, read = design.world(), {"parquet": pd.read_parquet, "csv": pd.read_csv}[file_format]
    for path, expected in zip(paths, (world.ratings, world.truth), strict=True):
        pd.testing.assert_frame_equal(read(path), expected, check_dtype=file_format == "parquet")


def test_a_failed_simulation_leaves_no_partial_table(tmp_path, monkeypatch):
    def fail_after_one_chunk(design):
        yield design.generate_chunk(0)
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(simulated, "_iter_chunks", fail_after_one_chunk)
    with pytest.raises(OutputError, match="No space left on device"):
        simulated.write_simulated(Marketplace(ratings=5000), str(tmp_path), "parquet")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "design",
    [
        ["marketplace", "--ratings", 5000],
        pytest.param(["paper", "--items", 50], marks=pytest.mark.exhaustive),
    ],
)
def test_simulate_writes_the_same_tables_to_a_uri_with_spark(spark, tmp_path, design, capsys):
    mount_table = tmp_path.name.replace("_", "-")  # Hadoop caches a file system by its authority
    spark._jsc.hadoopConfiguration().set(f"fs.viewfs.mounttable.{mount_table}.link./out", tmp_path.as_uri())
    arguments, uri = ["simulate", *design, "--output"], f"viewfs://{mount_table}/out/spark"
    assert run_command(*arguments, tmp_path / "local") == 0
    assert run_command(*arguments, uri) == 0
    assert run_command(*arguments, uri) == 4
    assert "never overwritten" in capsys.readouterr().err
    for name in ("ratings", "truth"):
        pd.testing.assert_frame_equal(
            *(pd.read_parquet(tmp_path / writer / name) for writer in ("local", "spark"))
        )


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["simulate", "clusters", "--shift", 1], "has no --shift"),
        (["simulate", "paper", "--ratings", 9], "has no --ratings"),
        (["replicate", "--rows", "table-4"], "choose from main"),
    ],
)
def test_a_wrong_option_writes_nothing(arguments, cause, tmp_path, capsys):
    assert run_command(*arguments, "--output", tmp_path / "out") == 2
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_replicate_resumes_and_compares_methods_on_shared_seeds(tmp_path, monkeypatch, capsys):
    trials = []

    def run_with_known_error(trial):
        trials.append(trial)
        truth = replace(trial.design, items=20).world().truth.theta
        theta = truth + {"paper": 0.02, "calibrated": 0.01}[trial.method] * (1 + 2 * trial.seed)
        adjusted = {"theta": theta, "ci_low": theta - 0.015, "ci_high": theta + 0.015, "flagged": False}
        naive = {"naive_theta": truth + 0.04, "naive_se": 0.01, "naive_q_value": 1.0}
        return pd.DataFrame(
            {"evaluator": truth.index, "status": "tested", "true_theta": truth} | adjusted | naive
        )

    monkeypatch.setattr(Trial, "run", run_with_known_error)
    arguments = ["replicate", "--output", tmp_path, "--rows", "shift-0", "--seeds"]
    assert run_command(*arguments, 1) == 0
    assert run_command(*arguments, 2, "--methods", "calibrated") == 0
    assert [trial[1:] for trial in trials] == [(0, "paper"), (0, "calibrated"), (1, "calibrated")]
    last_line = (tmp_path / "tables.md").read_text().splitlines()[-1]
    assert last_line in capsys.readouterr().out
    cells = [cell.strip() for cell in last_line.strip("|").split("|")]
    assert cells[1:3] + cells[6:] == ["calibrated", "2", "0.0200", "0.0200", "0.50", "0.50", "0.50"]
    assert sorted(path.stem[-1] for path in tmp_path.glob("*.png")) == list("5789")


def test_replicate_refuses_a_directory_with_other_files(tmp_path):
    (tmp_path / "tables.md").write_text("mine")
    assert run_command("replicate", "--output", tmp_path) == 4
    assert (tmp_path / "tables.md").read_text() == "mine"


def test_every_film_gets_a_verdict():
    films = [
        ("a", "Mary Field", "2000", Verdict.WOMAN),
        ("a", "Mary Field", "2000", Verdict.WOMAN),
        ("b", " AGNÈS  Field", "1990", Verdict.WOMAN),
        ("c", "John Field, Jr.", "2021", Verdict.MAN),
        ("d", "John Field; Mary Field", "2000", Verdict.SEVERAL_DIRECTORS),
        ("e", "John and Mary Field", "2000", Verdict.SEVERAL_DIRECTORS),
        ("f", "John Field", "2000", Verdict.SEVERAL_DIRECTORS),
        ("f", "Mary Field", "2000", Verdict.SEVERAL_DIRECTORS),
        ("g", None, "2000", Verdict.NO_DIRECTOR),
        ("h", "Q.Z. Field", "2000", Verdict.UNKNOWN_NAME),
        ("i", "Casey Field", "2000", Verdict.AMBIGUOUS_NAME),
        ("j", "Mary Field", "1989", Verdict.OUTSIDE_YEARS),
        ("k", "Mary Field", None, Verdict.OUTSIDE_YEARS),
    ]
    table = pd.DataFrame(films, columns=["film", "director", "year", "expected"])
    classified = classify_films(table)
    assert classified.verdict.to_dict() == classified.expected.to_dict()
    assert classify_films(table.drop(columns="year"), years=None).verdict["k"] == Verdict.WOMAN


def test_a_film_table_without_women_is_explained():
    films = pd.DataFrame({"item": [1, 2], "director": ["John Field", "Q.Z. Field"], "year": 2000})
    with pytest.raises(InputError, match="1 directed by a man, 1 dropped: unknown first name"):
        study_films(pd.DataFrame(), films, {})


@pytest.mark.parametrize(
    "on_spark", [False, pytest.param(True, marks=[pytest.mark.spark, pytest.mark.exhaustive])]
)
def test_the_film_study_summarizes_the_years_of_films_with_enough_critics(on_spark, request):
    reviews = Marketplace(ratings=3_000, evaluators=30, items=300, activity_skew=0.2).world().ratings
    films = reviews.groupby("item").agg(treated=("treated", "first"), critics=("evaluator", "nunique"))
    films["Director"] = films.treated.map({1: "Mary Field", 0: "John Field"})
    films["year"] = 1985 + films.index % 30
    expected = films.year[(films.critics >= 7) & (films.year >= 1990)]
    tables = [reviews[["evaluator", "item", "rating"]], films[["Director", "year"]].reset_index()]
    if on_spark:
        tables = map(request.getfixturevalue("spark").createDataFrame, tables)
    study = study_films(*tables, {"min_item_ratings": 7, "rank": 2})
    assert 0 < len(expected) < (films.year >= 1990).sum()
    assert (study.years.count, study.years.mean) == (len(expected), pytest.approx(expected.mean()))
    assert "Table 1: the sample" in study.tables()


@pytest.mark.parametrize(
    "engine", ["driver", pytest.param("spark", marks=[pytest.mark.spark, pytest.mark.exhaustive])]
)
def test_check_recovers_each_planted_effect_with_controls_and_a_reference(engine, tmp_path, request):
    if engine == "spark":
        request.getfixturevalue("spark")
    ratings = Marketplace(ratings=20_000, evaluators=150, items=400, activity_skew=0.2).world().ratings
    ratings = ratings.assign(price=ratings.item % 7, channel=(ratings.index % 2).map({0: "web", 1: "app"}))
    settings = {"rank": 2, "iterations": 3, "item_factors": "project", "controls": ["price", "channel"]}
    estimator = EvaluatorBias(**settings, engine=engine, parallelism=2, scratch=tmp_path)
    reference = pd.DataFrame({"evaluator": range(50)})
    check = check_audit(estimator, ratings, reference=reference, trials=1, effects=[-2.0, -0.01], biased=0.3)
    power = pd.DataFrame(map(vars, check.power_table)).groupby("effect").sum()
    assert list(power.index) == [-2.0, -0.01]
    assert power.flagged[-2.0] == power.biased[-2.0] > 5
    assert power.flagged[-0.01] < power.biased[-0.01] / 2
    assert check.coverage.estimate > 0.85
    assert list(tmp_path.iterdir()) == []
