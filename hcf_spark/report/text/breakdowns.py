"""Findings by trait and by market."""

from hcf_spark.report.text.layout import Section, Table, escape_control_characters, join_sentences
from hcf_spark.report.text.numbers import MISSING, format_count, format_effect_interval, format_share
from hcf_spark.summary import Summary

_MAX_MARKETS = 30


def build_traits_section(summary: Summary) -> Section:
    paragraph = ""
    if summary.traits:
        paragraph = (
            "Each trait is adjusted for the others, and one false-discovery rate covers all of the tests."
        )
    if (baseline := summary.reading.baseline) is not None:
        name = escape_control_characters(baseline)
        paragraph = join_sentences(paragraph, f"Each level is compared with the baseline level, {name}.")
    rows = [
        [
            escape_control_characters(name),
            trait.trait_level,
            f"`{trait.zero}`",
            f"{trait.tested:,}",
            format_share(trait.ratings_tested, trait.rows_used),
            f"{trait.theta.flagged_positive if trait.theta else 0:,}",
            f"{trait.theta.flagged_negative if trait.theta else 0:,}",
        ]
        for name, trait in summary.traits.items()
    ]
    header = ["Trait", "Level", "Zero", "Tested", "Their ratings", "Flagged higher", "Flagged lower"]
    return Section("Traits", [paragraph], Table(header, rows, label_count=3))


def build_markets_section(summary: Summary) -> Section:
    by_trait = summary.traits or {"": summary}
    market_count = max(len(trait.markets) for trait in by_trait.values())
    small_count = max(trait.small_markets for trait in by_trait.values())
    if not (market_count or small_count):
        return Section("Markets")
    small_markets = format_count(small_count, "small market")
    paragraph = join_sentences(
        "A market is a set of evaluators who share items with each other and hardly any with the rest. Each "
        "has its own zero, and one whose zero is `undecided` flags nobody.",
        f"Not listed, each with its own zero too: {small_markets}." if small_count else "",
        f"The first {_MAX_MARKETS} of {market_count:,} are shown." if market_count > _MAX_MARKETS else "",
    )
    rows = [
        [
            join_sentences(f"{number}", name and f"({escape_control_characters(name)})"),
            escape_control_characters(market.example),
            f"`{market.zero}`",
            f"{market.evaluators:,}",
            format_effect_interval(market.shared_gap) if market.shared_gap else MISSING,
        ]
        for name, trait in by_trait.items()
        for number, market in enumerate(trait.markets[:_MAX_MARKETS], start=1)
    ]
    header = ["Market", "One member", "Zero", "Evaluators", "Shared gap"]
    return Section("Markets", [paragraph], Table(header, rows, label_count=3))
