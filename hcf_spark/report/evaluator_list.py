"""The report's list of evaluators, which also holds the data of their case pages."""

from collections.abc import Iterator

import pandas as pd
from markupsafe import Markup

from hcf_spark.report.data import ReportData
from hcf_spark.report.explanation import EvidenceIndex
from hcf_spark.report.lists import Column, Filter, dump_json, render_list
from hcf_spark.report.templating import render_template
from hcf_spark.report.text import evaluator as text
from hcf_spark.report.text import findings, history
from hcf_spark.report.text.layout import strip_markup
from hcf_spark.report.text.rows import iter_records
from hcf_spark.report.verdicts import ROW_KEY, add_verdicts
from hcf_spark.schema import Status
from hcf_spark.summary import Run

MAX_LISTED_RATINGS = 500  # per evaluator
_MAX_TOP_BYTES = 4_000_000
_MAX_LINKED_BYTES = 1_200_000
_MAX_EVIDENCE_BYTES = 4_000_000
_ROW_BYTES = 160  # without the id and the group
_RESULTS = {
    "higher": "▲ Rates higher",
    "lower": "▼ Rates lower",
    "cleared": "Cleared",
    "inconclusive": "Inconclusive",
    "untested": "Not tested",
}
_COLUMNS = [
    Column("result", "Result"),
    Column("theta", "Bias", "signed"),
    Column("size", "Size", "interval"),
    Column("shrunk_theta", "Best guess", "magnitude"),
    Column("q_value", "q-value", "probability"),
    Column("naive_theta", "Naive gap", "signed"),
    Column("n", "Ratings", "integer"),
    Column("agreement", "Agreement", "ratio"),
    *(Column(key) for key in ("status", "verdict", "zero", "case")),
    *(Column(key, format="signed") for key in ("ci_low", "ci_high", "item_gap", "taste_gap", "shared_gap")),
    *(Column(key, format="integer") for key in ("flagged", "mostly_taste", "absent")),
    Column("margin", format="number"),
]


class EvaluatorList:
    """The rows that fit the page: those with the strongest evidence, and those that a figure or table links to."""

    def __init__(self, data: ReportData, run: Run, decimals: int) -> None:
        self._data, self._run, self._decimals = data, run, decimals
        targets = [rows for rows in (data.linked, data.sample) if rows is not None and len(rows)]
        rows = pd.concat([data.evaluators, *targets], ignore_index=True)
        is_target = pd.Series(rows.index >= len(data.evaluators)).groupby([rows.trait, rows.evaluator])
        rows = rows.assign(is_target=is_target.transform("any")).drop_duplicates(ROW_KEY, ignore_index=True)
        ids = rows.evaluator.astype("string") + rows.group.astype("string").fillna("")
        sizes = _ROW_BYTES + ids.str.len() + 5 * ids.str.count(r"[^ !#-%(-;=?-\[\]-~]")  # JSON escapes
        is_top = (sizes.cumsum() <= _MAX_TOP_BYTES) & (rows.index < len(data.evaluators))
        is_linked = rows.is_target & ~is_top
        included = is_top | (is_linked & ((sizes * is_linked).cumsum() <= _MAX_LINKED_BYTES))
        self.rows = add_verdicts(rows[included].reset_index(drop=True), run)
        self._keys = pd.MultiIndex.from_frame(self.rows[ROW_KEY])

    def find_indices(self, rows: pd.DataFrame) -> pd.Series:
        """Return the list index of each of `rows`, or -1."""
        return pd.Series(self._keys.get_indexer(pd.MultiIndex.from_frame(rows[ROW_KEY])), rows.index)

    def render(self) -> Markup:
        summary = self._run.summary
        rows = self.rows.assign(
            result=self.rows.verdict.map(_RESULTS).fillna("Not flagged"),
            size=self.rows.theta.abs(),
            absent=self.rows.status == "absent",
            case=list(
                map(strip_markup, history.describe_cases(self._data.cases, self._keys, self._decimals))
            ),
        )
        columns = [
            Column("evaluator", "Evaluator", "evaluator"),
            Column("trait", "Trait" if summary.traits else "", "id"),
            Column("group", "Group", "id"),
            *_COLUMNS,
        ]
        keys = {column.key for column in columns}
        columns += [
            Column(key, "", entry.format) for key, entry in text.STATISTICS.items() if key not in keys
        ]
        total_count = sum(summary.statuses.values())
        return render_list("evaluators", rows, columns, self._decimals, self._build_filters(), total_count)

    def render_evidence(self) -> Iterator[tuple[int, Markup, bool]]:
        """Yield (list index, HTML, whether it has ratings) for as many rows as fit `_MAX_EVIDENCE_BYTES`."""
        evidence = EvidenceIndex(self._run, self._data.evidence, self._data.period_effects, self._decimals)
        rows = self.rows[self._keys.isin([*evidence.ratings, *evidence.periods])]
        byte_count = 0
        for index, row in zip(rows.index, iter_records(rows), strict=True):
            rating_sections = evidence.build_rating_sections(row)
            listed = evidence.build_list_section(row, "ratings", MAX_LISTED_RATINGS)
            sections = [evidence.build_period_section(row), *rating_sections, listed]
            html = render_template("sections.html", sections=sections)
            if (byte_count := byte_count + len(html.encode())) > _MAX_EVIDENCE_BYTES:
                return
            yield index, Markup(html), bool(rating_sections)

    def dump_messages(self) -> Markup:
        """Return the sentences of a case page as JSON."""
        zeros = sorted(self.rows.zero.unique())
        messages = {
            "verdicts": text.VERDICTS,
            "treated": strip_markup(findings.get_treated_label(self._run.summary)),
            "statuses": {status: strip_markup(meaning) for status, meaning in text.STATUSES.items()},
            "peers": {zero: findings.describe_peers(zero, self._run.summary) for zero in zeros},
            "limitations": {zero: text.describe_limitations(zero, self._run.summary) for zero in zeros},
            "clearedCaveats": {zero: findings.describe_cleared_caveat(zero) for zero in zeros},
        }
        return dump_json(messages)

    def _build_filters(self) -> dict[str, Filter]:
        rows, summary = self.rows, self._run.summary
        untested_count = sum(summary.statuses.values()) - summary.tested
        filters = {"flagged": Filter("Flagged", rows.flagged, summary.flagged)}
        for name in ("cleared", "inconclusive") if summary.conclusions else ():
            filters[name] = Filter(
                name.capitalize(), rows.conclusion == name, summary.conclusions.get(name, 0)
            )
        if summary.naive:
            filters["naive"] = Filter("Accused by the naive gap", rows.naive_flagged, summary.naive.flagged)
            filters["accused"] = Filter("Accused by the naive gap only", rows.naive_flagged & ~rows.flagged)
        if summary.changed:
            filters["changed"] = Filter("Bias changed over time", rows.changed_at.notna(), summary.changed)
        if summary.mostly_taste:
            filters["taste"] = Filter("Gap is mostly taste", rows.mostly_taste.eq(True), summary.mostly_taste)
        if summary.rater_quality.ring_count:
            filters["ring"] = Filter("In a ring of near-duplicates", rows.ring.notna())
        return filters | {
            "tested": Filter("Tested", rows.status == Status.TESTED, summary.tested),
            "untested": Filter("Not tested", rows.verdict == "untested", untested_count),
        }
