"""All result tables of a run, from its tests."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from hcf_spark.dataset.build import RatingDataset
from hcf_spark.dataset.markets import Markets
from hcf_spark.engine.table import ResultTable
from hcf_spark.results.aggregates import EstimateAggregates
from hcf_spark.results.effects import Inference
from hcf_spark.results.evidence import build_evidence_tables
from hcf_spark.results.groups import build_group_effects
from hcf_spark.results.impact import build_impact_tables
from hcf_spark.summary import Interval

if TYPE_CHECKING:
    from hcf_spark.config import Settings


@dataclass(frozen=True)
class Results:
    tables: dict[str, ResultTable]  # by their names in `schema.RESULTS`
    groups: EstimateAggregates | None
    costs: list[Interval | None]  # by trait


def build_result_tables(
    dataset: RatingDataset, markets: Markets, inference: Inference, settings: "Settings"
) -> Results:
    tables, groups = {"effects": inference.effects}, None
    if settings.method == "paper":  # its theta is not linear in the ratings, nor is its `se` calibrated
        return Results(tables, groups, [None])
    if dataset.statistics.evaluator_counts.grouped:
        tables["group_effects"], groups = build_group_effects(
            dataset, markets, inference.estimates, inference.models[0].test
        )
    impact, costs = build_impact_tables(dataset, markets, inference, settings.cluster is not None)
    return Results(tables | build_evidence_tables(dataset, inference, settings) | impact, groups, costs)
