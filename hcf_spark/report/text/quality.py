"""Text about rater quality: the evaluators and rings that count little in others' estimates."""

from hcf_spark.report.text.layout import Section, Table, escape_control_characters, join_sentences
from hcf_spark.report.text.numbers import choose_decimals, format_count, format_number
from hcf_spark.summary import RaterQuality, Ring

_REASONS = {"scale": "Uses another scale", "reversed": "Rates in reverse", "noisy": "Very noisy"}


def build_quality_section(quality: RaterQuality) -> Section:
    paragraphs = []
    if quality.ring_count:
        rings = "; ".join(map(_describe_ring, quality.rings))
        paragraphs.append(
            join_sentences(
                f"Rings of near-duplicate accounts: {quality.ring_count:,}. Each counts about once in others' "
                "estimates.",
                rings and f"The largest: {rings}.",
            )
        )
    if count := quality.unusual_count:
        paragraphs.append(
            join_sentences(
                f"Far from their peers: {format_count(count, 'evaluator')}, who count little in others' "
                "estimates. That is no finding of bias.",
                f"These are the {len(quality.unusual)} furthest." if 0 < len(quality.unusual) < count else "",
            )
        )
    decimals = max(choose_decimals(*(row.noise_sd for row in quality.unusual)) - 1, 0)
    rows = [
        [
            escape_control_characters(row.evaluator),
            _REASONS.get(row.reason, row.reason),
            format_number(row.agreement, 2),
            format_number(row.noise_sd, decimals),
            format_number(row.severity, decimals, signed=True),
        ]
        for row in quality.unusual
    ]
    header = ["Evaluator", "Why", "Agreement", "Noise", "Severity"]
    return Section("Accounts that stand out", paragraphs, Table(header, rows, label_count=2))


def _describe_ring(ring: Ring) -> str:
    others = f" and {ring.size - len(ring.members):,} more" if ring.size > len(ring.members) else ""
    return ", ".join(map(escape_control_characters, ring.members)) + others
