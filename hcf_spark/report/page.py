"""The report: one HTML file that needs no network."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hcf_spark.config import Settings
from hcf_spark.engine.table import ResultTable
from hcf_spark.monitoring.compare import RunEffects
from hcf_spark.report import figures, result_lists
from hcf_spark.report.data import ReportData, collect_report_data
from hcf_spark.report.evaluator_list import EvaluatorList
from hcf_spark.report.pseudonyms import pseudonymize_data, pseudonymize_run
from hcf_spark.report.templating import render_document
from hcf_spark.report.text import breakdowns, checks, evaluator, findings, history, inputs, overview, quality
from hcf_spark.report.verdicts import choose_effect_decimals
from hcf_spark.storage.export import replace_atomically
from hcf_spark.summary import Check, Run

if TYPE_CHECKING:
    from hcf_spark.monitoring.case_list import CaseList

# Templates call these modules by name.
_TEXT_MODULES = {
    module.__name__.rpartition(".")[2]: module
    for module in (breakdowns, checks, evaluator, findings, history, inputs, overview, quality)
}


@dataclass(frozen=True)
class Context:
    """What the output holds besides the run."""

    check: Check | None = None
    earlier: RunEffects | None = None
    case_list: "CaseList | None" = None


def write_html(
    path: str | Path, run: Run, tables: Mapping[str, ResultTable], context: Context, pseudonyms: bool = False
) -> None:
    with replace_atomically(path) as file:
        cases = context.case_list.get_cases() if context.case_list else None
        if context.case_list and cases is not None:  # the report lists only the series of `run`
            context = replace(context, case_list=replace(context.case_list, cases=cases))
        data = collect_report_data(run, tables, context.earlier, cases)
        file.write(render_page(run, data, context, pseudonyms))


def render_page(run: Run, data: ReportData, context: Context, pseudonyms: bool = False) -> str:
    earlier = context.earlier.run if context.earlier else None
    changed_settings = _diff_settings(run.settings, earlier.settings) if earlier else {}
    if pseudonyms:
        run, data, earlier = (
            pseudonymize_run(run),
            pseudonymize_data(data),
            earlier and pseudonymize_run(earlier),
        )
    sample = data.sample
    decimals = choose_effect_decimals((sample if len(sample) or data.groups is None else data.groups).se)
    evaluator_list = EvaluatorList(data, run, decimals)
    sample = sample.assign(list_index=evaluator_list.find_indices(sample))
    charts = {title: build(sample, run.summary) for title, build in figures.CHARTS.values() if len(sample)}
    flagged = data.evaluators.theta[data.evaluators.flagged]
    if run.summary.typical_flagged_bias is None and 0 < len(flagged) == run.summary.flagged:  # an older run
        run = replace(run, summary=replace(run.summary, typical_flagged_bias=flagged.abs().median()))
    return render_document(
        "report.html",
        "list.js",
        "report.js",
        result_lists=result_lists,
        **_TEXT_MODULES,
        run=run,
        data=data,
        check=context.check,
        case_list=context.case_list,
        earlier=earlier,
        pseudonyms=pseudonyms,
        decimals=decimals,
        non_default_settings=_diff_settings(run.settings, Settings.parse().model_dump(mode="json")),
        changed_settings=[name for name in changed_settings if name not in ("since", "until")],
        charts=charts,
        sample_note=figures.describe_sample(sample, run.summary),
        evaluator_list=evaluator_list,
    )


def _diff_settings(settings: dict[str, Any], baseline: dict[str, Any]) -> dict[str, str]:
    """Return the `settings` that differ from `baseline`, formatted for display."""
    return {
        name: ", ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
        for name, value in settings.items()
        if name in Settings.model_fields and value != baseline.get(name, value)
    }
