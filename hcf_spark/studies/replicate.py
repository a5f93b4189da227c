"""The paper's simulations: each row of its tables, for each seed and method, run once and saved."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from matplotlib.figure import Figure

from hcf_spark.errors import OutputError, SettingsError
from hcf_spark.estimator import EvaluatorBias
from hcf_spark.methods.paper.learners import PAPER_FOREST
from hcf_spark.report import paper_figures
from hcf_spark.simulate.labour import Labour
from hcf_spark.simulate.score import with_truth
from hcf_spark.storage.export import replace_atomically
from hcf_spark.studies import replicate_tables
from hcf_spark.studies.published import ROWS

METHODS = ("paper", "calibrated")
QUICK_TREES = 10
QUICK_PAPER = (
    f"paper-{QUICK_TREES}-trees"  # a separate method name, since these are not the published learners
)


class Trial(NamedTuple):
    row: str
    seed: int
    method: str

    @property
    def design(self) -> Labour:
        return replace(ROWS[self.row].design, seed=self.seed)

    def run(self) -> pd.DataFrame:
        """Return the tested evaluators' estimates, with their `true_theta`."""
        world = self.design.world()
        with EvaluatorBias(seed=self.seed, **self._build_settings()).fit(world.ratings) as audit:
            return with_truth(audit.to_pandas(), world.truth)

    def _build_settings(self) -> dict[str, Any]:
        if self.method == "calibrated":
            return {}  # default settings, so the rank is selected from the data
        trees = {"n_estimators": QUICK_TREES} if self.method == QUICK_PAPER else {}
        forest = {"name": "RandomForestRegressor", "params": PAPER_FOREST | trees}
        return {"method": "paper", "rank": ROWS[self.row].rank, "rating_learner": forest}


def plan_trials(rows: Sequence[str], seeds: int, methods: Sequence[str], quick: bool = False) -> list[Trial]:
    """Return the trials in seed order, so that an interrupted run still covers every row."""
    for kind, names, known in [("row", rows, ROWS), ("method", methods, METHODS)]:
        if unknown := [name for name in names if name not in known]:
            raise SettingsError(f"there is no {kind} `{unknown[0]}`: choose from {', '.join(known)}")
    methods = [QUICK_PAPER if quick and method == "paper" else method for method in methods]
    return [Trial(row, seed, method) for seed, row, method in product(range(seeds), rows, methods)]


@dataclass(frozen=True)
class Replication:
    """A directory with a file of estimates per trial, and the tables and figures made from all of them."""

    directory: Path

    @classmethod
    def open(cls, directory: Path) -> "Replication":
        try:
            if directory.exists() and any(directory.iterdir()) and not (directory / "trials").is_dir():
                raise OutputError(
                    f"{directory} holds other files: give a new directory, or an earlier replication"
                )
            (directory / "trials").mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise OutputError(
                f"cannot write to {directory}: {error.strerror}. Choose another directory"
            ) from None
        return cls(directory)

    def has_trial(self, trial: Trial) -> bool:
        return self._get_path(trial).exists()

    def save(self, trial: Trial, estimates: pd.DataFrame) -> None:
        with replace_atomically(self._get_path(trial)) as file:
            estimates.assign(**trial._asdict()).to_csv(file, index=False)

    def write_report(self) -> str:
        """Write the scores, tables and figures of every saved trial, and return the tables as Markdown."""
        paths = sorted((self.directory / "trials").glob("*.csv"))
        estimates = pd.concat([pd.read_csv(path) for path in paths], ignore_index=True)
        scores = replicate_tables.score_trials(estimates)
        tables = replicate_tables.format_tables(scores)
        for name, text in [("scores.csv", scores.to_csv(index=False)), ("tables.md", tables)]:
            with replace_atomically(self.directory / name) as file:
                file.write(text)
        for number, figure in _draw_figures(estimates, scores).items():
            figure.savefig(self.directory / f"figure-{number}.png", dpi=110)
        return tables

    def _get_path(self, trial: Trial) -> Path:
        return self.directory / "trials" / f"{trial.row}_{trial.method}_{trial.seed}.csv"


def _draw_figures(estimates: pd.DataFrame, scores: pd.DataFrame) -> dict[int, Figure]:
    """Return those of the paper's Figures 5 to 10 whose rows have been run."""
    figures = {
        5: paper_figures.draw_latent_spaces(ROWS["main"].design),
        9: paper_figures.draw_latent_spaces(ROWS["clusters"].design),
    }
    for number, table in {6: 4, 7: 5, 10: 9}.items():
        panels = {
            row.title: estimates[estimates.row == name] for name, row in ROWS.items() if row.table == table
        }
        if panels := {title: rows for title, rows in panels.items() if len(rows)}:
            figures[number] = paper_figures.draw_estimates_against_truth(panels)
    if 7 in figures:
        shifts = {name: row.design.shift for name, row in ROWS.items() if row.table == 5}
        figures[8] = paper_figures.draw_accuracy_by_shift(scores.assign(shift=scores.row.map(shifts)))
    return figures
