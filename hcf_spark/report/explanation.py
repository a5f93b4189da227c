"""One evaluator's results, as terminal text, notebook output or a printable page."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from hcf_spark.engine.table import ResultTable
from hcf_spark.errors import SettingsError
from hcf_spark.report import plots
from hcf_spark.report.suggestions import find_nearest_ids
from hcf_spark.report.templating import render_document
from hcf_spark.report.text import evaluator as text
from hcf_spark.report.text import history, layout, overview
from hcf_spark.report.text.layout import Section
from hcf_spark.report.text.numbers import choose_decimals
from hcf_spark.report.text.rows import iter_records
from hcf_spark.report.verdicts import ROW_KEY, add_verdicts, choose_effect_decimals
from hcf_spark.storage.export import replace_atomically
from hcf_spark.summary import Run


@dataclass(frozen=True, repr=False, eq=False)
class Explanation:
    """One evaluator's rows of three result tables. Prints as text, and displays with figures in a notebook."""

    run: Run
    evaluator: str
    effects: pd.DataFrame
    evidence: pd.DataFrame | None = None
    period_effects: pd.DataFrame | None = None
    cases: pd.DataFrame | None = None  # their rows of the case list

    def to_html(self, path: str | Path) -> None:
        """Write one printable page, which names no other evaluator."""
        with replace_atomically(path) as file:
            traits = self._build_sections(list_ratings=True)
            file.write(render_document("explanation.html", "list.js", explanation=self, traits=traits))

    def __repr__(self) -> str:
        return layout.render_terminal_text(section for trait in self._build_sections() for section in trait)

    def _repr_html_(self) -> str:
        return layout.render_notebook_html(section for trait in self._build_sections() for section in trait)

    def _build_sections(self, list_ratings: bool = False) -> list[list[Section]]:
        """Return a list of sections for each trait: the heading, the finding, then the details."""
        rows = add_verdicts(self.effects, self.run).sort_values(["flagged", "trait"], ascending=[False, True])
        decimals = choose_effect_decimals(rows.se)
        evidence = EvidenceIndex(self.run, self.evidence, self.period_effects, decimals)
        cases = history.describe_cases(self.cases, zip(rows.trait, rows.evaluator, strict=True), decimals)
        heading = layout.escape_control_characters(f"Evaluator {self.evaluator}, run {self.run.run_id}")
        return [
            [
                Section(
                    heading,
                    [overview.describe_question(self.run, row.trait), overview.describe_scope(self.run)],
                ),
                text.build_finding_section(row, self.run, decimals, cases[index]),
                text.build_gap_section(row, decimals),
                text.build_quality_section(row, decimals),
                evidence.build_period_section(row),
                *(evidence.build_rating_sections(row) or [text.explain_no_evidence(row, self.run)]),
                text.build_limitations_section(row, self.run.summary),
                evidence.build_list_section(row, f"ratings-{index}") if list_ratings else Section(""),
            ]
            for index, row in enumerate(iter_records(rows))
        ]


def explain_evaluator(
    run: Run, tables: Mapping[str, ResultTable], evaluator: str, cases: pd.DataFrame | None = None
) -> Explanation:
    """Collect one evaluator's rows. An unknown id raises a `SettingsError` that lists the nearest ids."""
    rows = {
        name: tables[name].filter("evaluator", [evaluator]).select().to_pandas()
        for name in {"effects", "evidence", "period_effects"} & set(tables)
    }
    if rows["effects"].empty:
        nearest = ", ".join(map(repr, find_nearest_ids(tables["effects"], evaluator)))
        raise SettingsError(f"run {run.run_id} has no evaluator {evaluator!r}: the nearest ids are {nearest}")
    own_cases = None if cases is None else cases[cases.evaluator == evaluator]
    return Explanation(run, evaluator, **rows, cases=own_cases)


class EvidenceIndex:
    """Rows of `evidence` and `period_effects` by (trait, evaluator).

    They are NumPy structured arrays: a report formats hundreds of evaluators, and pandas would take seconds.
    """

    def __init__(
        self, run: Run, evidence: pd.DataFrame | None, period_effects: pd.DataFrame | None, decimals: int
    ) -> None:
        self._run, self._decimals, self._kinds = run, decimals, text.get_kind_labels(run.summary)
        self.ratings = _split_rows(evidence, ["rated_at", "item", "treated", "rating"])
        self.periods = _split_rows(period_effects, ["period"])

    def build_rating_sections(self, row: text.Row) -> list[Section]:
        if (ratings := self.ratings.get((row.trait, row.evaluator))) is None or row.theta is None:
            return []
        residuals = text.build_residual_section(ratings, self._kinds, self._decimals)
        return [
            replace(residuals, render_figure=partial(plots.plot_ratings, ratings, self._kinds)),
            text.build_contribution_section(row, ratings, self._kinds, self._decimals),
        ]

    def build_list_section(self, row: text.Row, list_name: str, limit: int | None = None) -> Section:
        """List every rating, or the `limit` with the largest absolute `contribution`."""
        from hcf_spark.report.lists import Column, Filter, render_list  # imports Jinja

        if (ratings := self.ratings.get((row.trait, row.evaluator))) is None:
            return Section("")
        listed = ratings[np.sort(np.argsort(-abs(ratings["contribution"]), kind="stable")[:limit])]
        kinds = {value: layout.strip_markup(label) for value, label in self._kinds.items()}
        values = {name: listed[name] for name in listed.dtype.names or ()}
        values["kind"] = np.where(listed["treated"], kinds[True], kinds[False])
        columns = [
            *([Column("item_label", "Name", "id")] if any(listed["item_label"]) else []),
            Column("item", "Item", "id"),
            Column("owner", "Owner", "id"),
            Column("rated_at", "Date", "date"),
            Column("kind", "Kind"),
            Column("rating", "Given", "number", None if (listed["rating"] % 1).any() else 0),
            Column("expected", "Expected", "number"),
            Column("contribution", "Part", "signed", max(choose_decimals(*listed["contribution"]) - 1, 0)),
        ]
        filters = {
            name: Filter(kinds[value], listed["treated"] == value, (ratings["treated"] == value).sum())
            for name, value in {"treated": True, "control": False}.items()
        }
        html = render_list(list_name, values, columns, self._decimals, filters, len(ratings), print_all=True)
        note = "Every rating behind the estimate, with its part in it."
        if len(listed) < len(ratings):
            note = (
                f"This list is cut to the {len(listed):,} of {len(ratings):,} ratings with the largest parts. "
                "`hcf-spark explain OUT EVALUATOR --html FILE` lists them all."
            )
        return Section("All their ratings", [note], render_figure=lambda: str(html), wide=True)

    def build_period_section(self, row: text.Row) -> Section:
        periods = self.periods.get((row.trait, row.evaluator))
        section = text.build_period_section(row, () if periods is None else periods, self._decimals)
        if periods is None:
            return section
        figure = partial(plots.plot_periods, periods, self._run.settings.get("period"), row.changed_at)
        return replace(section, render_figure=figure, figure_replaces_table=True)


def _split_rows(rows: pd.DataFrame | None, order_by: list[str]) -> dict[tuple, np.ndarray]:
    """Group `rows` by (trait, evaluator), sorted by `order_by`, of which the first is a date column."""
    if rows is None:
        return {}
    date_column = order_by[0]
    dates = pd.to_datetime(rows[date_column], utc=True).dt.tz_localize(None)
    labels = rows[rows.columns.intersection(["item", "item_label", "owner"])].astype(object)
    rows = rows.assign(**{date_column: dates}, **labels.where(labels.notna(), None)).sort_values(order_by)
    array = np.asarray(rows.to_records(index=False, column_dtypes={date_column: "datetime64[D]"}))
    return {key: array[indices] for key, indices in rows.groupby(ROW_KEY).indices.items()}
