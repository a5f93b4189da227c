"""Text about a `Check`: the audit's error rates on the user's ratings, with a simulated trait and bias."""

from hcf_spark.report.text import numbers
from hcf_spark.report.text.layout import Section, Table, join_sentences
from hcf_spark.report.text.numbers import MISSING, format_count, format_percent
from hcf_spark.summary import Check


def build_rates_section(check: Check) -> Section:
    design = (
        "The ratings were given a made-up trait that follows real quality and taste, and some evaluators a known "
        f"bias. Over {format_count(check.trials, 'trial')}, {format_count(check.tested, 'test')} gave "
        f"{format_count(check.flagged, 'flag')}. This tries the method on this table, "
        "and says nothing of the real trait."
    )
    taste_note = "The same when the biased share a taste. Only `reference` wins the loss back."
    rates = [
        ("False flags", check.false_flag_rate, "Flags on unbiased evaluators. Should not exceed `fdr`."),
        ("Coverage", check.coverage, "Intervals that hold the true bias. Should be 95% or more."),
        ("Power", check.power, "Biased evaluators who were flagged."),
        ("Power, bias follows taste", check.power_when_bias_follows_taste, taste_note),
    ]
    rows = [
        [
            name,
            format_percent(rate.estimate),
            f"{format_percent(rate.low)} to {format_percent(rate.high)}",
            note,
        ]
        for name, rate, note in rates
    ]
    table = Table(["Measure", "Found", "95% interval", "Meaning"], rows, prose=True)
    return Section("How well the audit works on these ratings", [design], table)


def build_placebo_section(check: Check) -> Section:
    if not check.placebo_trials:
        return Section("")
    gap, coverage = check.placebo_gap, check.placebo_coverage
    flags = (
        f"The unchanged ratings were audited with a random trait, so every flag is false. Of "
        f"{format_count(check.placebo_trials, 'such audit')}, {check.placebo_flagged_trials:,} flagged anyone "
        f"({format_count(check.placebo_flagged, 'flag')} in all). On average a share `fdr` of them may."
    )
    gaps = join_sentences(
        f"The first one's overall gap, which should be near zero: {numbers.format_effect_interval(gap)}."
        if gap
        else "",
        f"Random traits for which the gap's interval holds zero: {numbers.format_share_interval(coverage)}. "
        "That should be about 95%."
        if coverage
        else "",
    )
    return Section("Placebo trial", [flags, gaps])


def build_power_section(check: Check) -> Section:
    effects = sorted({row.effect for row in check.power_table})
    cells: dict[tuple[int, int], list[str]] = {}
    for row in check.power_table:
        line = cells.setdefault((row.least_ratings, row.most_ratings), [MISSING] * len(effects))
        if row.biased:
            line[effects.index(row.effect)] = (
                f"{numbers.format_share(row.flagged, row.biased)} of {row.biased:,}"
            )
    decimals = numbers.choose_decimals(*effects)
    header = ["Ratings per evaluator", *(f"Bias {numbers.format_number(size, decimals)}" for size in effects)]
    rows = [[f"{low:,} to {high:,}", *line] for (low, high), line in sorted(cells.items())]
    return Section("Biased evaluators who were flagged, by size of bias", table=Table(header, rows))
