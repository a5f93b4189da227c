"""The first screen of the report, for a reader who knows none of the method's terms."""

from typing import NamedTuple

from hcf_spark.monitoring.comparability import get_trait_columns
from hcf_spark.report.text import findings, inputs
from hcf_spark.report.text.layout import Section, escape_control_characters, join_sentences
from hcf_spark.report.text.numbers import (
    choose_decimals,
    format_count,
    format_effect,
    format_number,
    format_share,
)
from hcf_spark.summary import Run, Summary

_LOW_COVERAGE = 0.5
_LARGE_SET_ASIDE_SHARE = 0.1


class Tile(NamedTuple):
    value: str
    label: str
    link: str  # the URL fragment of a section or of a filtered list
    css_class: str = ""


def describe_question(run: Run, trait: str | None = None) -> str:
    """Return a description of what was audited, which also defines "treated" and "control"."""
    settings = {name: _quote(value) for name, value in run.settings.items() if value is not None}
    summary = run.summary
    traits = " or ".join(map(_quote, [trait] if trait else summary.traits or get_trait_columns(run)))
    control = f"those where it is {settings['control_value']}" if "control_value" in settings else "the rest"
    if (baseline := summary.reading.baseline) is not None:
        control = f"those of the level {_quote(baseline)}"
    adjustment = (
        ""
        if summary.zero == "randomized" or summary.diagnostics.paired
        else ", once item quality and taste are allowed for"
    )
    treated = findings.get_treated_label(summary)
    synonym = ", or “treated”," if summary.trait_label else ""
    return join_sentences(
        f"Does an evaluator rate {treated} higher or lower than others{adjustment}?",
        f"Here “{treated}”{synonym} means the rows of the input where the column {traits} is "
        f"{settings.get('treated_value', 'true')}, and “control” {control}.",
        f"Ratings are compared only within a value of {settings['strata']}." if "strata" in settings else "",
    )


def describe_unit(run: Run) -> str:
    """Return the unit of a bias, with the scale of the ratings."""
    column, rating = _quote(run.settings["rating_col"]), run.summary.variables["rating"]
    if run.settings.get("rescale"):
        return f"shares of the range of {column}"
    limits, decimals = (rating.min, rating.max), choose_decimals(rating.max - rating.min)
    low, high = (f"{round(limit, decimals):z,.12g}" for limit in limits)
    return f"units of {column} ({low} to {high})"


def describe_scope(run: Run) -> str:
    """Return the unit and the date range of the run."""
    return join_sentences(f"Sizes are in {describe_unit(run)}.", inputs.describe_time_span(run.summary))


def build_problem_section(summary: Summary) -> Section:
    flags = _describe_flags(summary) if summary.flagged else findings.describe_no_flags(summary)
    paragraphs = [
        join_sentences(flags, findings.describe_alternative(summary), findings.describe_changes(summary)),
        *findings.describe_by_trait(summary, findings.describe_cleared),
        *findings.describe_by_trait(summary, findings.describe_cost),
        *findings.describe_by_trait(summary, findings.describe_overall_gap),
        inputs.describe_possible_code(summary.reading),
    ]
    return Section("Is there a problem?", paragraphs)


def list_next_steps(summary: Summary, has_check: bool, item_biases: list[float]) -> list[tuple[str, str]]:
    """Return (text, URL fragment) for each recommended action. `item_biases` are those of the listed items."""
    if summary.method == "paper":
        return [("Run the audit again with method `calibrated` before you act on anything here.", "trust")]
    traits = list(summary.traits.values()) or [summary]
    zeros = {trait.zero for trait in traits} | {market.zero for trait in traits for market in trait.markets}
    low_coverage = any(trait.ratings_tested < _LOW_COVERAGE * trait.rows_used for trait in traits)
    effect, quality = "lost" if min(item_biases, default=0) < 0 else "gained", summary.rater_quality
    steps = [
        ("undecided" in zeros, "Name evaluators known to be unbiased in `reference`, and run again.", "trust"),
        (summary.flagged, "Open each flagged evaluator and read the ratings behind the flag.",
         "evaluators.show=flagged"),
        (summary.flagged, "Hear their side first: `hcf-spark explain` writes a page to hand over.", "evidence"),
        (summary.groups and summary.groups.flagged, "Look into the flagged groups.", "groups.show=flagged"),
        (item_biases and summary.flagged, f"Review the items that {effect} most.", f"items.show={effect}"),
        (quality.unusual_count or quality.ring_count, "Look into the accounts that stand out.", "quality"),
        (low_coverage and not summary.groups,
         "Most ratings come from evaluators with too few to test. Pool them with `group_by`.", "trust"),
        (not has_check, "Run `hcf-spark check` to learn how much bias this table can reveal.", "trust"),
        (not summary.flagged, "Audit again when there are more ratings.", "trust"),
    ]  # fmt: skip
    return [(text, link) for applies, text, link in steps if applies]


def build_tiles(run: Run) -> list[Tile]:
    """Return the headline numbers."""
    summary, unit, tiles = run.summary, describe_unit(run), []

    def add_count(filter_name: str, count: int, label: str) -> None:
        tiles.append(Tile(f"{count:,}", label, f"evaluators.show={filter_name}", filter_name))

    if theta := summary.theta:
        directions = f": {theta.flagged_positive:,} for rating higher, {theta.flagged_negative:,} lower"
        add_count("flagged", theta.flagged, f"flagged{directions if theta.flagged else ''}")
    if summary.conclusions:
        margin = f"within ±{format_effect(summary.margin)}" if summary.margin else "small"
        add_count("cleared", summary.conclusions.get("cleared", 0), f"cleared: any bias is {margin}")
        add_count(
            "inconclusive", summary.conclusions.get("inconclusive", 0), "inconclusive: neither is shown"
        )
    if untested_count := sum(summary.statuses.values()) - summary.tested:
        add_count("untested", untested_count, "not tested")
    if size := summary.typical_flagged_bias:
        link = "evaluators.show=flagged&evaluators.sort=-size"
        tiles.append(Tile(format_effect(size), f"typical size of a flagged bias, in {unit}", link, "flagged"))
    if (gap := findings.get_overall_gap(summary)) and not summary.traits:
        decimals = max(choose_decimals(gap.estimate, gap.low, gap.high) - 1, 0)
        tiles.append(Tile(format_number(gap.estimate, decimals, True), f"overall gap, in {unit}", "trust"))
    if groups := summary.groups:
        label = f"groups flagged, of {groups.count:,} tested"
        tiles.append(Tile(f"{groups.flagged:,}", label, "groups.show=flagged", "flagged"))
    if summary.naive:
        add_count("naive", summary.naive.flagged, "would be accused on their mean ratings alone")
    if (row_count := sum(summary.set_aside.values())) >= _LARGE_SET_ASIDE_SHARE * summary.rows_read:
        label = f"of the {summary.rows_read:,} rows were set aside"
        tiles.append(Tile(format_share(row_count, summary.rows_read), label, "set-aside", "caution"))
    return tiles


def _quote(value: object) -> str:
    return f"`{escape_control_characters(str(value))}`"


def _describe_flags(summary: Summary) -> str:
    return join_sentences(
        f"The ratings behind {format_count(summary.flagged, 'flag')} lean for or against "
        f"{findings.get_treated_label(summary)} by more than quality, taste and chance explain.",
        findings.describe_false_flags(summary),
        "A flag is a reason to look at a person's ratings. It does not show intent.",
    )
