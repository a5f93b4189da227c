"""The paper's Tables 4, 5, 7 and 9, with the replicated metrics under the published ones."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict
from math import isnan, nan

import pandas as pd

from hcf_spark.report.paper_figures import OLS, sort_methods
from hcf_spark.simulate.score import score
from hcf_spark.studies.published import ROWS

_TITLES = {4: "the main design", 5: "strength of confounding", 7: "selection", 9: "separate clusters"}
_COLUMNS = {
    "seeds": ("seeds", ".0f"),
    "correlation": ("correlation", ".3f"),
    "bias": ("bias", ".4f"),
    "relative_bias": ("rel. bias", ".2f"),
    "rmse": ("RMSE", ".4f"),
    "mae": ("MAE", ".4f"),
    "coverage": ("coverage", ".2f"),
    "over_ols": ("RMSE ÷ OLS", ".2f"),
    "over_paper": ("RMSE ÷ paper", ".2f"),
}


def score_trials(estimates: pd.DataFrame) -> pd.DataFrame:
    """Return a row of scores for each row of the paper, seed and method, including OLS."""
    scores = {}
    for (row, seed, method), effects in estimates.groupby(["row", "seed", "method"]):
        truth = effects.assign(theta=effects.true_theta)
        scores[row, seed, OLS] = asdict(score(effects, truth, naive=True))
        scores[row, seed, method] = asdict(score(effects, truth))
    return pd.DataFrame.from_dict(scores, orient="index").reset_index(names=["row", "seed", "method"])


def format_tables(scores: pd.DataFrame) -> str:
    """Return Markdown tables of means over seeds. A ratio uses the seeds that both methods have."""
    headers = ["design", "method", *(header for header, _ in _COLUMNS.values())]
    alignment = ["---", "---", *["--:"] * len(_COLUMNS)]
    sections = []
    for table, title in _TITLES.items():
        names = [name for name, row in ROWS.items() if row.table == table and name in set(scores.row)]
        if lines := [line for name in names for line in _format_rows(name, scores[scores.row == name])]:
            body = "".join(f"| {' | '.join(cells)} |\n" for cells in [headers, alignment, *lines])
            sections.append(f"### Table {table}: {title}\n\n{body}")
    return "\n".join(sections)


def _format_rows(name: str, scores: pd.DataFrame) -> Iterator[list[str]]:
    row = ROWS[name]
    yield [row.title, "published OLS", *_format_cells(row.ols._asdict())]
    published_ratio = {"over_ols": row.paper.rmse / row.ols.rmse}
    yield ["", "published HCF+DML", *_format_cells(row.paper._asdict() | published_ratio)]
    rmse = scores.pivot(index="seed", columns="method", values="rmse")
    methods = sort_methods(scores.method)
    variants = [method for method in methods if method.startswith("paper")]
    paper = max(variants, key=rmse.count().get, default=None)  # the one with most seeds
    for method in methods:
        method_scores = scores[scores.method == method]
        metrics = {**method_scores.mean(numeric_only=True), "seeds": len(method_scores)}
        if method != OLS:
            metrics["over_ols"] = _compute_mean_ratio(rmse[method], rmse[OLS])
        if method == "calibrated" and paper:
            metrics["over_paper"] = _compute_mean_ratio(rmse[method], rmse[paper])
        yield ["", method, *_format_cells(metrics)]


def _compute_mean_ratio(numerator: pd.Series, denominator: pd.Series) -> float:
    return numerator[denominator.notna()].mean() / denominator[numerator.notna()].mean()


def _format_cells(metrics: Mapping[str, float]) -> list[str]:
    values = [(metrics.get(name, nan), spec) for name, (_, spec) in _COLUMNS.items()]
    return ["" if isnan(value) else format(value, f"z{spec}") for value, spec in values]
