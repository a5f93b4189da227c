"""The command line: settings, messages and exit codes."""

import json
import subprocess
import sys

import pytest
from pipeline.shared import get_ratings

from hcf_spark import EvaluatorBias, read_audit
from hcf_spark.cli.main import main
from hcf_spark.config import Job
from hcf_spark.errors import SettingsError


@pytest.fixture
def run_command(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run_main(line):
        with pytest.raises(SystemExit) as exit_info:
            main(line.split())
        return exit_info.value.code, *capsys.readouterr()

    return run_main


@pytest.mark.parametrize(
    ("line", "exit_code", "message"),
    [
        ("run gone.csv --output out", 3, "gone.csv"),
        ("run r.csv", 2, "--output"),
        ("run --output out", 2, "RATINGS"),
        ("run r.csv --output out --rank 9999", 2, "256"),
        ("run r.csv --output out --folds 500", 2, "20"),
        ("run r.csv --output out --method magic", 2, "calibrated"),
        ("run r.csv --output out --bootstrap 5", 2, "only with method `paper`"),
        ("run r.csv --output out --config typo.yaml", 2, "did you mean `rank`"),
        ("run r.csv --output out --config gone.yaml", 2, "gone.yaml"),
        ("run r.csv --output out --rating stars", 3, "evaluator"),
        ("run r.csv --output out --treatment region", 3, "--treated-value"),
        ("run r.csv --output out --min-treated 900", 3, "--min-treated"),
        ("run r.csv --output r.csv/out", 4, "r.csv"),
        ("report out --html report.html", 4, "no complete run"),
    ],
)
def test_bad_input_gets_one_message_and_writes_nothing(run_command, tmp_path, line, exit_code, message):
    get_ratings().head(2000).to_csv("r.csv", index=False)
    (tmp_path / "typo.yaml").write_text("rnak: 4\n")
    actual_code, stdout, stderr = run_command(line)
    assert (actual_code, stdout) == (exit_code, "")
    assert stderr.splitlines()[-1].startswith("hcf-spark: ")
    assert message in stderr.splitlines()[-1]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["r.csv", "typo.yaml"]


def test_two_scheduled_runs_are_listed_and_compared(run_command, tmp_path):
    table = get_ratings().rename(columns={"evaluator": "rater"})
    changed_evaluator = table.rater.value_counts().index[0]
    later = table.assign(rating=table.rating + 3 * table.treated * (table.rater == changed_evaluator), week=2)
    table.assign(week=1).to_csv("r.csv", index=False)
    later.to_csv("r.csv", index=False, header=False, mode="a")
    (tmp_path / "c.yaml").write_text("ratings: r.csv\noutput: out\nevaluator_col: x\n")
    for week in (1, 2):
        exit_code, stdout, stderr = run_command(
            f"run --config c.yaml --evaluator rater --where week={week} --run-id w{week} --json j"
        )
    outcome, audit = json.loads((tmp_path / "j").read_text()), read_audit("out")
    assert (exit_code, outcome["status"], outcome["run_id"], audit.run_id) == (0, "complete", "w2", "w2")
    assert outcome["flagged"] == audit.to_pandas().flagged.sum() > 0
    assert outcome["summary"]["set_aside"] == {"outside_filter": len(table)}
    assert "Strongest flags" in stdout
    assert "hcf-spark Centre the ratings" in stderr
    assert [line.split()[0] for line in run_command("runs out")[1].splitlines()[-2:]] == ["w1", "w2"]
    assert audit.compare_runs().select(where="beyond_noise")["evaluator"][0].as_py() == str(changed_evaluator)
    assert "Run w2 against run w1" in run_command("compare out --csv changes.csv")[1]
    assert str(changed_evaluator) in (tmp_path / "changes.csv").read_text()


def test_a_failure_is_in_the_json_too(run_command, tmp_path):
    run_command("run gone.csv --output out --json j")
    assert json.loads((tmp_path / "j").read_text())["exit_code"] == 3


@pytest.mark.parametrize(
    ("setup", "message"),
    [
        ("sys.modules['pyspark'] = None", "`local` extra"),
        ("os.environ['PATH'] = ''; os.environ.pop('JAVA_HOME', None)", "install Java"),
    ],
)
def test_the_spark_engine_without_pyspark_or_java_gets_one_line(tmp_path, setup, message):
    get_ratings().to_csv(tmp_path / "r.csv", index=False)
    arguments = ["run", "r.csv", "--output", "out", "--engine", "spark"]
    program = f"import os, sys; {setup}; from hcf_spark.cli.main import main; main({arguments})"
    process = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 5
    assert message in process.stderr.splitlines()[-1]
    assert "Traceback" not in process.stderr


def test_a_setting_has_one_meaning_in_yaml_and_python():
    assert (
        EvaluatorBias(item="film", controls="a, b").settings
        == EvaluatorBias(item_col="film", controls=["a", "b"]).settings
    )
    assert Job.parse({"item": "film", "treated_value": 1}, {"item_col": "show"}).item_col == "show"
    with pytest.raises(SettingsError, match="unknown setting `fold`"):
        EvaluatorBias(fold=3)
