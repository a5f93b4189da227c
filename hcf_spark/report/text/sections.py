"""The sections that a `Summary` and a `Check` are displayed as."""

from hcf_spark.report.text import breakdowns, checks, findings, inputs, quality
from hcf_spark.report.text.layout import Section
from hcf_spark.summary import Check, Summary


def build_sections(record: Summary | Check) -> list[Section]:
    if isinstance(record, Check):
        return [
            checks.build_rates_section(record),
            checks.build_power_section(record),
            checks.build_placebo_section(record),
        ]
    return [
        findings.build_findings_section(record),
        findings.build_meaning_section(record),
        breakdowns.build_traits_section(record),
        breakdowns.build_markets_section(record),
        findings.build_estimates_section(record),
        quality.build_quality_section(record.rater_quality),
        inputs.build_untested_section(record),
        inputs.build_set_aside_section(record),
        inputs.build_diagnostics_section(record),
    ]
