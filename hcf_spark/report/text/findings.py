"""Text about a run's findings and their limitations."""

from collections.abc import Callable
from dataclasses import replace

from hcf_spark.report.text import inputs, numbers
from hcf_spark.report.text.layout import Section, Table, escape_control_characters, join_sentences
from hcf_spark.report.text.numbers import format_count, format_effect_interval, format_percent, format_share
from hcf_spark.summary import Estimates, Interval, Summary, Zero

_TRAIT = {
    "item": "The trait belongs to the item (item-level).",
    "pair": "The trait belongs to the evaluator-item pair (pair-level).",
}
_ZERO = {
    "majority": "Zero is the largest bloc of evaluators who agree once taste is allowed for. A flag means "
    "that an evaluator rates {treated} differently from most peers of the same taste. That is bias if "
    "most evaluators are unbiased and bias is unrelated to taste; bias that follows taste is missed.",
    "average": "No large bloc of evaluators agrees, so zero is the average peer, who may be biased too. A "
    "flag means that an evaluator rates {treated} differently from the average peer of the same taste. "
    "Bias that follows taste is missed. To measure from evaluators known to be unbiased, set `reference`.",
    "reference": "Zero is set by the reference evaluators, who are taken to be unbiased. A flag means that "
    "an evaluator rates {treated} differently from reference evaluators of the same taste.",
    "same_items": "The same items are rated both as treated and as control, so zero is no bias at all. A "
    "flag means that an evaluator rates {treated} differently from peers who rate the same items. A "
    "taste for one's own group's style is a rival explanation, as far as the embeddings miss it.",
    "undecided": "Zero could not be decided. Each estimate is a distance from peers of the same taste, and "
    "neither it nor its q-value says who is biased. To settle that, name evaluators known to be unbiased "
    "in `reference`.",
    "randomized": "The trait was assigned at random, so zero is no bias at all, and a bias that everyone "
    "shares is found too. A flag means that an evaluator rates {treated} differently because of the trait.",
    "as_published": "Zero is wherever the factorization puts it, so one evaluator's bias leaks into the "
    "estimates of others. A flag means that the published test rejects, and its standard errors leave "
    "that error out.",
}
_PEERS = {
    "majority": "most peers of the same taste do",
    "average": "the average peer of the same taste does",
    "reference": "reference evaluators of the same taste do",
    "same_items": "peers who rate the same items do",
    "randomized": "they rate the others",
}
_PAIRED = (
    "Evaluators rate the same items with and without the trait (a paired design), so zero is no bias at all. A "
    "flag means that an evaluator rates an item differently when it has the trait."
)
_GAP_CAUSES = {
    "same_items": "The same items are rated both ways, so it is not quality.",
    "randomized": "The trait was assigned at random, so it is the trait's effect.",
}
_UNKNOWN_GAP_CAUSE = "It mixes real differences between items with any bias that evaluators share."
_PEER_ZEROS = ("majority", "average", "undecided")
NOT_CALIBRATED = (
    "These flags are not calibrated. Method `paper` is the algorithm as published: in simulations it flags "
    "many unbiased evaluators, far more than the stated rate. Act on no flag from it; use method `calibrated`."
)


def get_treated_label(summary: Summary) -> str:
    """Return `trait_label`, or a default. One label cannot name several traits."""
    label = None if summary.traits else summary.trait_label
    return escape_control_characters(label) if label else "treated items"


def format_headline(summary: Summary) -> str:
    if summary.theta is None:
        return "No evaluator could be tested alone."
    tested = format_count(summary.tested, "test" if summary.traits else "tested evaluator")
    if summary.traits:
        tested += f" of evaluators on {format_count(len(summary.traits), 'trait')}"
    if not summary.flagged:
        return f"Nobody is flagged among {tested}."
    return f"{summary.flagged:,} of {tested} {'is' if summary.flagged == 1 else 'are'} flagged."


def build_findings_section(summary: Summary) -> Section:
    paragraphs = [
        join_sentences(_describe_flags(summary), describe_no_flags(summary), _describe_naive(summary)),
        describe_alternative(summary),
        _describe_conclusions(summary),
        *describe_by_trait(summary, describe_cost),
        describe_changes(summary),
        _describe_groups(summary),
        *describe_by_trait(summary, _describe_blocs),
        *describe_by_trait(summary, describe_overall_gap),
        *describe_by_trait(summary, _describe_prevalence),
        _describe_mostly_taste(summary),
        "" if summary.traits else _describe_coverage(summary),
        inputs.describe_possible_code(summary.reading),
    ]
    return Section(format_headline(summary), paragraphs, warning=format_warning(summary))


def format_warning(summary: Summary) -> str | None:
    if summary.method == "paper":
        return NOT_CALIBRATED
    return join_sentences(*describe_by_trait(summary, _describe_undecided)) or None


def build_meaning_section(summary: Summary) -> Section:
    threshold = f"Only a bias larger than {summary.min_effect:g} is flagged." if summary.min_effect else ""
    *others, last = describe_by_trait(summary, _describe_zero)
    paragraphs = [*others, join_sentences(last, threshold, "No flag shows intent.")]
    return Section("What a flag means", [*paragraphs, *describe_by_trait(summary, describe_cleared)])


def describe_by_trait(summary: Summary, describe: Callable[[Summary], str]) -> list[str]:
    """Return each distinct result of `describe`, prefixed with the traits that it applies to."""
    if not summary.traits:
        return [text] if (text := describe(summary)) else []
    names_by_text: dict[str, list[str]] = {}
    for name, trait in summary.traits.items():
        text = describe(replace(trait, trait_label=None))
        names_by_text.setdefault(text, []).append(escape_control_characters(name))
    return [f"{', '.join(names)}: {text}" for text, names in names_by_text.items() if text]


def describe_cost(summary: Summary) -> str:
    if summary.cost is None:
        return ""
    treated, cost = get_treated_label(summary), summary.cost
    effect = "cost" if cost.high < 0 else "favoured" if cost.low > 0 else "had no clear net cost to"
    return join_sentences(
        f"Bias {effect} {treated}: it changed their average rating by "
        f"{format_effect_interval(cost, dropped_decimals=1)}.",
        "That leaves out any bias that all share." if summary.zero in _PEER_ZEROS else "",
    )


def get_overall_gap(summary: Summary) -> Interval | None:
    """Return `shared_gap`, or `average_effect` for a pair-level trait, which has none."""
    return summary.shared_gap or summary.average_effect


def describe_overall_gap(summary: Summary) -> str:
    if (gap := get_overall_gap(summary)) is None:
        return ""
    is_significant = not gap.low <= 0 <= gap.high
    return join_sentences(
        f"Overall gap: {format_effect_interval(gap, dropped_decimals=1)}, for {get_treated_label(summary)} against "
        "the same evaluator's other ratings.",
        _describe_relative_effect(summary),
        _GAP_CAUSES.get(summary.zero, _UNKNOWN_GAP_CAUSE) if is_significant else "",
        _compare_gap_with_bias(summary, gap) if is_significant and summary.zero not in _GAP_CAUSES else "",
    )


def describe_cleared(summary: Summary) -> str:
    if not (summary.conclusions.get("cleared") and summary.margin):
        return ""
    margin = numbers.format_effect(summary.margin)
    meaning = f"Cleared means that a bias beyond ±{margin} (`margin`) is ruled out."
    return join_sentences(meaning, describe_cleared_caveat(summary.zero))


def describe_cleared_caveat(zero: Zero) -> str:
    if zero == "reference":
        return "That is measured from the reference evaluators."
    return (
        "That is measured from peers: a bias that they share is not ruled out." if zero in _PEER_ZEROS else ""
    )


def describe_alternative(summary: Summary) -> str:
    if summary.alternative == "two-sided":
        return ""
    direction = "lower" if summary.alternative == "less" else "higher"
    treated = get_treated_label(summary)
    return f"Only rating {treated} {direction} was tested (`alternative`): the opposite raises no flag."


def describe_false_flags(summary: Summary) -> str:
    if summary.method == "paper":
        return "How many of these flags are false is not known."
    expected = summary.fdr * summary.flagged
    count = f"{expected:,.0f}" if expected >= 10 else f"{expected:.2g}"
    return f"On average up to {format_percent(summary.fdr)} of such flags are false: about {count} here."


def describe_changes(summary: Summary) -> str:
    if summary.changed is None:
        return ""
    if not summary.changed:
        return "Nobody's bias was found to change over time."
    return f"Bias changed over time for {format_count(summary.changed, 'evaluator')}."


def build_estimates_section(summary: Summary) -> Section:
    """Return the paper's Table 2."""
    candidates = {"Naive (OLS)": summary.naive, "Adjusted (theta)": summary.theta, "Groups": summary.groups}
    columns = {name: column for name, column in candidates.items() if column}
    decimals = max(
        (numbers.choose_decimals(column.min, column.max) for column in columns.values()), default=0
    )
    labels = ["Tested", "Mean", "Median", "Standard deviation", "Least", "Greatest"]
    labels += [
        f"Flagged at FDR {format_percent(summary.fdr)}",
        "Flagged, rating higher",
        "Flagged, rating lower",
    ]
    rows = zip(
        labels, *(_format_estimate_cells(column, decimals) for column in columns.values()), strict=True
    )
    title = f"Estimates, in rating units (positive: {get_treated_label(summary)} are rated higher)"
    return Section(title, table=Table(["", *columns], list(rows)) if columns else None)


def describe_peers(zero: Zero, summary: Summary) -> str:
    """Return the phrase that completes "rates treated items higher than ..."."""
    if summary.diagnostics.paired and zero == "same_items":
        return "they rate the same items without the trait"
    return _PEERS.get(zero, "the model predicts")


def _format_estimate_cells(column: Estimates, decimals: int) -> list[str]:
    statistics = column.mean, column.median, column.sd, column.min, column.max
    return [
        f"{column.count:,}",
        *(numbers.format_number(value, decimals) for value in statistics),
        f"{column.flagged:,} ({format_share(column.flagged, column.count)})",
        f"{column.flagged_positive:,}",
        f"{column.flagged_negative:,}",
    ]


def _describe_directions(column: Estimates, summary: Summary) -> str:
    treated = get_treated_label(summary)
    return f"{column.flagged_positive:,} for rating {treated} higher, {column.flagged_negative:,} lower"


def _describe_flags(summary: Summary) -> str:
    if summary.theta is None or not summary.flagged:
        return ""
    size = summary.typical_flagged_bias
    typical = f", typically by {numbers.format_effect(size)}" if size else ""
    return (
        f"Flagged: {_describe_directions(summary.theta, summary)}{typical}. {describe_false_flags(summary)}"
    )


def _describe_conclusions(summary: Summary) -> str:
    if not summary.conclusions:
        return ""
    cleared, inconclusive = (summary.conclusions.get(name, 0) for name in ("cleared", "inconclusive"))
    margin = f", within ±{numbers.format_effect(summary.margin)}" if summary.margin else ""
    remedy = "The column `ratings_needed` says how many more ratings would decide." if inconclusive else ""
    return join_sentences(f"Cleared{margin}: {cleared:,}. Inconclusive: {inconclusive:,}.", remedy)


def _describe_zero(summary: Summary) -> str:
    if summary.diagnostics.paired and summary.zero in ("same_items", "randomized"):
        return _PAIRED
    meaning = _ZERO[summary.zero].format(treated=get_treated_label(summary))
    return meaning if summary.zero == "randomized" else f"{_TRAIT[summary.trait_level]} {meaning}"


def _compare_gap_with_bias(summary: Summary, gap: Interval) -> str:
    size = summary.typical_flagged_bias or summary.margin
    if not size or max(-gap.low, gap.high) < size:
        return ""
    benchmark = "the typical flagged bias" if summary.typical_flagged_bias else "the margin"
    return (
        f"It {'is at least' if abs(gap.estimate) >= size else 'may be'} as large as {benchmark} "
        f'({numbers.format_effect(size)}). Flags and cost count only departures from peers, so "no net cost" does '
        'not mean "no discrimination".'
    )


def _describe_relative_effect(summary: Summary) -> str:
    sentences = []
    if relative := summary.relative_effect:
        percents = (f"{value:+z.0%}" for value in (relative.estimate, relative.low, relative.high))
        sentences.append("That is {} of the control rate (95% interval {} to {}).".format(*percents))
    if decisions := summary.decisions_affected:
        sentences.append(
            f"It amounts to {abs(decisions.estimate):,.0f} {'fewer' if decisions.estimate < 0 else 'more'} "
            "positive decisions than at the control rate "
            f"(95% interval {decisions.low:+z,.0f} to {decisions.high:+z,.0f})."
        )
    return join_sentences(*sentences)


def _describe_naive(summary: Summary) -> str:
    if summary.naive is None:
        return ""
    count = f"{summary.naive.flagged:,}" if summary.naive.flagged else "nobody"
    return f"A naive comparison of mean ratings, blind to quality and taste, would accuse {count}."


def _describe_groups(summary: Summary) -> str:
    if (groups := summary.groups) is None:
        return ""
    flagged = f"{groups.flagged:,} ({_describe_directions(groups, summary)})" if groups.flagged else "none"
    return (
        f"Groups flagged, of {groups.count:,} tested: {flagged}. A group is compared with the other groups of "
        "its market. Its flag is about its pooled ratings, and accuses no single member."
    )


def _describe_undecided(summary: Summary) -> str:
    split = "fall into two large blocs, and neither is a clear majority. Either could be the biased one"
    if undecided := sum(market.zero == "undecided" for market in summary.markets):
        return f"In {format_count(undecided, 'market')}, the evaluators {split}, so nobody there is flagged."
    return f"The evaluators {split}, so nobody is flagged." if summary.zero == "undecided" else ""


def _describe_mostly_taste(summary: Summary) -> str:
    if not summary.mostly_taste:
        return ""
    return (
        f"For {format_count(summary.mostly_taste, 'evaluator')}, their own taste explains most of a gap that would "
        "otherwise stand out (`mostly_taste`). That may be taste, or bias that follows taste."
    )


def _describe_blocs(summary: Summary) -> str:
    if not summary.blocs:
        return ""
    decimals = numbers.choose_decimals(*(bloc.theta for bloc in summary.blocs))
    blocs = ", and ".join(
        f"{format_percent(bloc.share)} of evaluators at theta {numbers.format_number(bloc.theta, decimals, True)}"
        for bloc in summary.blocs
    )
    caveat = "If the smaller bloc is the unbiased one, the flags point at the wrong evaluators."
    return join_sentences(f"There are two blocs: {blocs}.", caveat if summary.zero == "majority" else "")


def describe_no_flags(summary: Summary) -> str:
    if summary.flagged or (summary.groups and summary.groups.flagged):
        return ""
    if summary.zero == "undecided":
        return '"Nobody is flagged" does not mean "there is no bias": the two blocs disagree.'
    common = summary.trait_level == "item" and summary.zero not in ("reference", "randomized")
    undetectable = (
        "a bias that all share, or one too small to detect," if common else "a bias too small to detect"
    )
    return f'"Nobody is flagged" does not mean "there is no bias": {undetectable} raises no flag.'


def _describe_prevalence(summary: Summary) -> str:
    sentences = []
    if summary.average_effect and summary.average_effect != get_overall_gap(summary):
        sentences.append(f"Average effect over evaluators: {format_effect_interval(summary.average_effect)}.")
    if summary.biased_share:
        sentences.append(
            "Estimated share of tested evaluators with a bias of detectable size, flagged or not: "
            f"{numbers.format_share_interval(summary.biased_share)}."
        )
    return join_sentences(*sentences)


def _describe_coverage(summary: Summary) -> str:
    return (
        f"Individual tests cover {summary.tested:,} of {format_count(summary.evaluators, 'evaluator')} "
        f"({format_share(summary.tested, summary.evaluators)}) and "
        f"{format_share(summary.ratings_tested, summary.rows_used)} of the {summary.rows_used:,} ratings used."
    )
