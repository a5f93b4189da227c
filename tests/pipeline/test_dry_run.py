"""`hcf-spark run --dry-run`, and an interrupt while reading."""

import numpy as np
import pandas as pd
import pytest

from hcf_spark import inputs
from hcf_spark.cli.main import main


@pytest.fixture
def run_command(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    evaluator, item = np.divmod(np.arange(12 * 30 + 2), 30)
    rating = np.random.default_rng(0).integers(1, 6, len(item))
    table = pd.DataFrame({"evaluator": evaluator, "item": item, "rating": rating, "price": item})
    table = table.assign(sex=np.where(item % 2, "F", "M"), rating=table.rating.mask(table.index == 33))
    pd.concat([table, table[:1]]).to_csv("ratings.csv", index=False)

    def run_main(options):
        with pytest.raises(SystemExit) as exit_info:
            main(f"run ratings.csv --treatment sex --treated-value F {options}".split())
        return exit_info.value.code, *capsys.readouterr()

    return run_main


@pytest.mark.parametrize(
    "engine", ["driver", pytest.param("spark", marks=[pytest.mark.spark, pytest.mark.exhaustive])]
)
def test_a_dry_run_describes_the_table_and_writes_nothing(run_command, tmp_path, request, engine):
    if engine == "spark":
        request.getfixturevalue("spark")
    exit_code, output, _ = run_command(f"--dry-run --controls price --engine {engine} --json out.json")
    assert exit_code == 0
    for expected in (
        "numbers from 1 to 5",
        "treated: 'F' (181 rows); control: 'M' (182 rows)",
        "belongs to the item",
        "controls price numbers",
        "missing_rating 1 evaluator '1', item '3', rating blank",
        "repeated_pair 1 evaluator and item '0', '0'",
        "Can be tested: 12 of 13 evaluators",
    ):
        assert expected in " ".join(output.split())
    assert [path.name for path in tmp_path.iterdir()] == ["ratings.csv"]


def test_an_interrupt_while_reading_prints_one_line(run_command, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(inputs, "read_table", interrupt)
    exit_code, _, errors = run_command("--output out --engine driver")
    assert (exit_code, errors.splitlines()[-1]) == (130, "hcf-spark: interrupted")
    assert [path.name for path in tmp_path.iterdir()] == ["ratings.csv"]
