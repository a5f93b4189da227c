"""Text about one evaluator. It names no other evaluator, so it can be given to the person concerned."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from hcf_spark.report.text import findings, inputs
from hcf_spark.report.text.layout import Section, Table, escape_control_characters, join_sentences
from hcf_spark.report.text.numbers import choose_decimals, format_count, format_number, format_percent
from hcf_spark.schema import Status
from hcf_spark.summary import Run, Summary, Zero

Row = Any  # a named tuple of the columns of `verdicts.add_verdicts`, with None for a missing value


class Statistic(NamedTuple):
    label: str
    format: str  # a key of `FORMATS` in list.js
    meaning: str = ""


_ESTIMATE = "The estimate of their bias is {theta} (95% interval {interval})."
_NOT_CLEARED = "That does not show that they are unbiased."
# Format strings, which report.js also uses.
VERDICTS = {
    "higher": "Flagged: rates {treated} {size} higher than {peers} (95% interval {interval}).",
    "lower": "Flagged: rates {treated} {size} lower than {peers} (95% interval {interval}).",
    "cleared": f"Cleared: a bias beyond ±{{margin}} is ruled out. {{caveat}} {_ESTIMATE}",
    "inconclusive": f"Inconclusive: their ratings neither show a bias nor rule out one beyond ±{{margin}}. {_ESTIMATE}",
    "naive_only": f"Not flagged, though their mean ratings alone would accuse them. {_ESTIMATE} {_NOT_CLEARED}",
    "unflagged": f"Not flagged. {_ESTIMATE} {_NOT_CLEARED}",
    "undecided": "Not flagged, because their peers fall into two large blocs and either could be the biased one. "
    "Their distance from peers of the same taste is {theta} (95% interval {interval}).",
    "untested": "Not tested. {status}",
    "absent": "Not in this run.",
}
GAP_COMPONENTS = {
    "naive_theta": "Naive gap: mean treated minus mean control rating",
    "item_gap": "Explained by which items they rated",
    "taste_gap": "Explained by their own taste",
    "shared_gap": "Shared with their peers",
    "theta": "What remains: the bias (theta)",
}
STATISTICS = {
    "q_value": Statistic("q-value", "probability", "Of flags at least this strong, the share that are mistaken."),
    "shrunk_theta": Statistic("Best guess", "signed", "Weighed against how common and how large bias is here."),
    "wrong_sign_probability": Statistic("Chance of a wrong sign", "percent", "No bias, or one the other way."),
    "ratings_needed": Statistic("Ratings needed", "integer", "Further ratings that would decide, four times in five."),
    "detectable_effect": Statistic("Detectable bias", "number", "The smallest that is flagged four times in five."),
    "robustness_value": Statistic(
        "Robustness", "percent", "How much of both trait and rating a hidden cause must explain to erase the bias."
    ),
    "robustness_value_alpha": Statistic("Robustness of significance", "percent", "The same, to make it insignificant."),
    "held_out_r2": Statistic("Ratings explained", "percent", "For comparison: by all that the audit adjusted for."),
    "trait_r2": Statistic("Trait explained", "percent", "The same for the trait: 1 − overlap."),
    "agreement": Statistic("Agreement", "ratio", "Correlation with their peers on the same items."),
    "noise_sd": Statistic("Noise", "number", "Standard deviation of their ratings around the expected."),
    "severity": Statistic("Severity", "signed", "Mean difference from those peers. Negative: rates lower."),
    "changed_at": Statistic("Bias changed around", "date"),
    "n": Statistic("Ratings", "integer"),
    "n_treated": Statistic("Treated ratings", "integer"),
    "group": Statistic("Group", "id"),
}  # fmt: skip
MOSTLY_TASTE = (
    "Their own taste explains most of a gap that would otherwise stand out. That may be taste, or bias that "
    "follows taste: the ratings cannot say which."
)
STATUSES = inputs.STATUSES | {
    Status.COPY: "Their ratings repeat those of another account, which is tested in their place."
}
_UNDETECTABLE = "A bias that all of them share is not seen, nor is one that goes with taste."
_ASSUMPTIONS = {
    "majority": f"The comparison is with most peers, and shows bias only if most are unbiased. {_UNDETECTABLE}",
    "average": f"The comparison is with the average peer, who may be biased too. {_UNDETECTABLE}",
    "reference": "The comparison is with reference evaluators, and shows bias only if they are unbiased.",
    "same_items": "The comparison is with peers who rate the same items. A taste for the style of treated items "
    "is a rival explanation, as far as the audit missed it.",
    "randomized": "The comparison shows bias only if the trait was in fact assigned at random.",
}
_PAIRED_ASSUMPTION = (
    "The comparison shows bias only if the two ratings of an item differ in nothing but the trait."
)
_MAX_RATINGS = 8
_TOP_COUNT = 3


def get_kind_labels(summary: Summary) -> dict[bool, str]:
    """Return the label of each value of `treated`."""
    label = findings.get_treated_label(summary)
    return {True: label if summary.trait_label and not summary.traits else "Treated", False: "Control"}


def build_finding_section(row: Row, run: Run, decimals: int, case: str = "") -> Section:
    low, high, theta = (format_number(x, decimals, signed=True) for x in (row.ci_low, row.ci_high, row.theta))
    verdict = VERDICTS[row.verdict].format(
        theta=theta,
        size=theta.lstrip("+-"),
        interval=f"{low} to {high}",
        peers=findings.describe_peers(row.zero, run.summary),
        treated=findings.get_treated_label(run.summary),
        margin=format_number(row.margin, decimals),
        caveat=findings.describe_cleared_caveat(row.zero),
        status=STATUSES.get(row.status, row.status),
    )
    counts = f"The audit used {format_count(row.n, 'rating')} of theirs, {row.n_treated:,} of them treated."
    paragraphs = [
        verdict.replace("  ", " "),
        join_sentences(counts, _describe_certainty(row, run, decimals)),
        case,
    ]
    warning = findings.NOT_CALIBRATED if row.zero == "as_published" else None
    return Section("The finding", paragraphs, warning=warning)


def build_gap_section(row: Row, decimals: int) -> Section:
    if row.theta is None or row.naive_theta is None:
        return Section("")
    names = (name for name in GAP_COMPONENTS if name not in ("taste_gap", "shared_gap") or getattr(row, name))
    rows = [
        [GAP_COMPONENTS[name], format_number(getattr(row, name), decimals, signed=True)] for name in names
    ]
    note = join_sentences("The lower rows add up to the first.", MOSTLY_TASTE if row.mostly_taste else "")
    return Section("Where their gap comes from", [note], Table(["Part", "Rating units"], rows))


def build_quality_section(row: Row, decimals: int) -> Section:
    values = {
        "agreement": format_number(row.agreement, 2),
        "noise_sd": format_number(row.noise_sd, decimals),
        "severity": format_number(row.severity, decimals, signed=True),
    }
    rows = [
        [STATISTICS[key].label, value, STATISTICS[key].meaning]
        for key, value in values.items()
        if getattr(row, key) is not None
    ]
    ring = (
        "Other accounts gave nearly the same ratings, so together they count about once." if row.ring else ""
    )
    return Section("How they rate", [ring], Table(["Measure", "Value", "Meaning"], rows, prose=True))


def build_residual_section(ratings: np.ndarray, kinds: dict[bool, str], decimals: int) -> Section:
    rows = []
    for treated, label in kinds.items():
        if len(subset := ratings[ratings["treated"] == treated]):
            means = [format_number(_average(subset[name]), decimals) for name in ("rating", "expected")]
            residual = format_number(_average(subset["rating"] - subset["expected"]), decimals, signed=True)
            rows.append([label, f"{len(subset):,}", *means, residual])
    meaning = "The expected rating is what this evaluator would be likely to give the item without bias."
    header = ["Kind", "Ratings", "Mean given", "Mean expected", "Difference"]
    return Section("Their ratings against the expected", [meaning], Table(header, rows))


def build_contribution_section(
    row: Row, ratings: np.ndarray, kinds: dict[bool, str], decimals: int
) -> Section:
    """List the ratings with the largest `contribution` in the direction of `theta`."""
    direction = -1 if row.theta < 0 else 1
    top = ratings[np.argsort(-direction * ratings["contribution"], kind="stable")[:_MAX_RATINGS]]
    contribution_decimals = max(choose_decimals(*top["contribution"]) - 1, decimals)
    columns = {
        **{
            label: [escape_control_characters(value or "") for value in top[key]]
            for key, label in {"item_label": "Name", "item": "Item", "owner": "Owner"}.items()
        },
        "Date": ["" if np.isnat(date) else str(date) for date in top["rated_at"]],
        "Kind": [kinds[treated] for treated in top["treated"]],
        "Given": [format_number(value, 0 if value.is_integer() else decimals) for value in top["rating"]],
        "Expected": [format_number(value, decimals) for value in top["expected"]],
        "Part": [format_number(value, contribution_decimals, signed=True) for value in top["contribution"]],
    }
    columns = {name: cells for name, cells in columns.items() if any(cells)}
    table = Table(list(columns), list(zip(*columns.values(), strict=True)), label_count=len(columns) - 3)
    subtotals = {f"The {_TOP_COUNT} largest make": top["contribution"][:_TOP_COUNT].sum()}
    if len(owned := ratings[ratings["owner"].astype(bool)]):
        owners, codes, counts = np.unique(owned["owner"], return_inverse=True, return_counts=True)
        totals = np.bincount(codes, owned["contribution"])
        index = np.argmax(direction * totals)
        owner, count = escape_control_characters(owners[index]), format_count(counts[index], "rating")
        subtotals[f"Of any one owner, {owner} weighs most, with {count}. These make"] = totals[index]
    dates = np.sort(ratings["rated_at"][~np.isnat(ratings["rated_at"])])
    paragraph = join_sentences(
        f"Their ratings date from {dates[0]} to {dates[-1]}." if len(dates) else "",
        f"Each rating has a part in the estimate, and the parts of all {len(ratings):,} add up to it.",
        *(
            f"{subject} {_describe_subtotal(value, row.theta, decimals)}"
            for subject, value in subtotals.items()
        ),
    )
    return Section("The ratings that matter most", [paragraph], table, wide=True)


def explain_no_evidence(row: Row, run: Run) -> Section:
    if run.summary.method == "paper":
        reason = "Method `paper` has no evidence to give. Run the audit again with method `calibrated`."
    elif row.status != Status.TESTED:
        reason = "There is no estimate for their ratings to be evidence of."
    else:
        setting = "flagged" if row.flagged else "all"
        reason = f"This run did not store their ratings. Run the audit again with `--evidence {setting}` to see them."
    return Section("Their ratings", [reason])


def build_period_section(row: Row, periods: Iterable[np.void], decimals: int) -> Section:
    paragraph = ""
    if row.changed_at is not None:
        paragraph = f"Their bias changed, most likely around {row.changed_at:%Y-%m-%d}."
    elif row.change_q_value is not None:
        paragraph = "No change in their bias was found. A small change would be missed."
    rows = [
        [
            str(period["period"]),
            *(f"{period[name]:,}" for name in ("n", "n_treated")),
            *(format_number(period[name], decimals, signed=name == "theta") for name in ("theta", "se")),
        ]
        for period in periods
    ]
    header = ["Period from", "Ratings", "Treated", "Bias", "Standard error"]
    return Section("Over time", [paragraph], Table(header, rows))


def build_limitations_section(row: Row, summary: Summary) -> Section:
    if row.status != Status.TESTED:
        return Section("")
    paragraph = join_sentences(describe_limitations(row.zero, summary), _describe_robustness(row))
    return Section("What this cannot show", [paragraph], wide=True)


def describe_limitations(zero: Zero, summary: Summary) -> str:
    intent = "Ratings do not show intent, and no single rating is shown to be unfair."
    return join_sentences(
        intent, _PAIRED_ASSUMPTION if summary.diagnostics.paired else _ASSUMPTIONS.get(zero, "")
    )


def _describe_robustness(row: Row) -> str:
    if not (row.robustness_value and row.flagged):
        return ""
    text = (
        "Something that the audit does not see could explain the finding, if it accounted for "
        f"{format_percent(row.robustness_value)} of what is unexplained in both the trait and the ratings."
    )
    if row.robustness_value_alpha is not None:
        text += (
            f" At {format_percent(row.robustness_value_alpha)}, the finding would no longer be significant."
        )
    if row.held_out_r2 is not None and row.trait_r2 is not None:
        text += (
            f" For comparison, all that the audit did adjust for explains {format_percent(row.held_out_r2)} of "
            f"their ratings and {format_percent(row.trait_r2)} of the trait."
        )
    return text


def _describe_certainty(row: Row, run: Run, decimals: int) -> str:
    if row.verdict in ("untested", "undecided") or run.summary.method == "paper":
        return ""
    if row.verdict == "cleared" and row.equivalence_q_value is not None:
        return f"Of clearances at least this strong, on average {_format_chance(row.equivalence_q_value)} are mistaken."
    if row.verdict == "inconclusive" and row.ratings_needed is None:
        return "More ratings of theirs alone would not decide it."
    if row.verdict == "inconclusive":
        return f"About {format_count(int(row.ratings_needed), 'further rating')} would decide, four times in five."
    if not row.flagged:
        size = format_number(row.detectable_effect, decimals)
        return (
            f"With these, a bias of {size} would be flagged four times in five, and a smaller one less often."
        )
    text = f"Of flags at least this strong, on average {_format_chance(row.q_value)} are mistaken."
    if row.margin and max(-row.ci_low, row.ci_high) < row.margin:
        text += f" The bias is small: its whole interval is within ±{format_number(row.margin, decimals)}."
    if (probability := row.wrong_sign_probability) is not None:
        text += f" The chance that they have no bias, or one the other way, is {_format_chance(probability)}."
    return text


def _format_chance(probability: float) -> str:
    return "under 0.1%" if probability < 0.001 else f"about {format_percent(probability)}"


def _describe_subtotal(subtotal: float, theta: float, decimals: int) -> str:
    share = f" ({format_percent(subtotal / theta)} of it)" if 0 < subtotal * theta < theta**2 else ""
    value, remainder = (format_number(x, decimals, signed=True) for x in (subtotal, theta - subtotal))
    return f"{value}{share}, and the rest {remainder}."


def _average(values: np.ndarray) -> float | None:
    return None if np.isnan(values).all() else np.nanmean(values)
