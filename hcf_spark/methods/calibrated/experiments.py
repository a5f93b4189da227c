"""Step 5 for a randomized or paired design: theta is the raw gap, and no peers are needed.

Item factors only reduce noise there. Step 1 removed every evaluator's gap from them, so their mean treated-control
difference says nothing of the items. Its adjustment is undone, and the chance imbalance of the items is added to the
variance.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from hcf_spark.dataset.build import RatingDataset
from hcf_spark.dataset.markets import Markets, needs_shared_items
from hcf_spark.dataset.partitions import EvaluatorMetadata
from hcf_spark.dataset.scale import Scale
from hcf_spark.engine.interface import AnyDataset
from hcf_spark.methods.calibrated.dml import FitDiagnostics, Gaps
from hcf_spark.methods.calibrated.gaps import RawGaps
from hcf_spark.methods.calibrated.meta_regression import AdjustedGaps
from hcf_spark.methods.calibrated.peers import build_thetas
from hcf_spark.methods.estimates import GroupMembers, Thetas, TraitEstimates
from hcf_spark.stats.als import AlsParameters
from hcf_spark.stats.status import MIN_OVERLAP

_SAMPLE_SIZE = 5000  # evaluators


@dataclass(frozen=True)
class _ItemImbalance:
    """The chance difference between all treated and all control items, which every evaluator's gap contains."""

    factor_gap: np.ndarray
    factor_cov: np.ndarray  # its sampling covariance
    is_unmodeled: bool  # items are shared, but have no factors: the errors may be perfectly correlated

    def adjust_gaps(self, gaps: Gaps) -> AdjustedGaps:
        slopes = gaps.slopes[:, : len(self.factor_gap)]
        added_variance = np.vecdot(slopes @ self.factor_cov, slopes).clip(min=0)
        return AdjustedGaps(
            theta=gaps.raw + slopes @ self.factor_gap,
            variance=gaps.variance + added_variance,
            shared_error=np.sqrt(gaps.variance if self.is_unmodeled else added_variance)[:, None],
            dof=gaps.dof,
            taste_gap=np.zeros(len(gaps.raw)),
        )


def needs_item_factors(dataset: RatingDataset, markets: Markets, has_owners: bool) -> bool:
    """Return False if item factors are constant within strata, or if the variance that they leave is unknown."""
    if not dataset.design.has_known_zero:
        return not dataset.design.paired
    # The imbalance of an item-level trait is modeled for one market whose items were assigned independently.
    is_pair_level = all(level.pair_level and not level.exceptions for level in markets.levels)
    return needs_shared_items(dataset) and (is_pair_level or (markets.stratum_count == 1 and not has_owners))


def compare_with_zero(
    dataset: RatingDataset, markets: Markets, raw: RawGaps, als: AlsParameters
) -> TraitEstimates:
    """Return the estimates of one trait. `als.rank` is 0 if no item factors were fitted."""
    engine = dataset.engine
    inputs: dict[str, AnyDataset] = {"gaps": raw.gaps, "diagnostics": raw.diagnostics}
    sample = engine.sample(_sample_gaps, dataset.statistics.evaluator_counts.modeled, _SAMPLE_SIZE, **inputs)
    width, information = sample.factor_gap.shape[1], 1 / sample.unit_variance
    information = information / information.sum()
    # Strata and weights lose information relative to a difference of means, and the imbalance grows alike.
    design_effect = information @ (
        sample.unit_variance * sample.n_treated * (1 - sample.n_treated / sample.n)
    )
    imbalance = _ItemImbalance(
        information @ sample.factor_gap,
        raw.feature_cov[-1][:width, :width]
        * design_effect
        * dataset.statistics.traits[raw.trait].imbalance_variance,
        is_unmodeled=needs_shared_items(dataset) and not als.rank,
    )
    thetas, members = engine.materialize_all(
        partial(_compute_thetas, raw.trait, dataset.scale, imbalance), metadata=markets.metadata, **inputs
    )
    return TraitEstimates(
        thetas,
        als,
        "randomized" if dataset.design.randomized else "same_items",
        shared_variance=float(information @ imbalance.adjust_gaps(sample).shared_error[:, 0]) ** 2,
        members=members,
        weights=raw.weights,
    )


def _sample_gaps(gaps: Gaps, diagnostics: FitDiagnostics, quota: int) -> Gaps:
    return gaps.take(np.flatnonzero(diagnostics.overlap >= MIN_OVERLAP)[:quota])


def _compute_thetas(
    trait: int,
    scale: Scale,
    imbalance: _ItemImbalance,
    metadata: EvaluatorMetadata,
    gaps: Gaps,
    diagnostics: FitDiagnostics,
) -> tuple[Thetas, GroupMembers]:
    decided = np.ones(len(gaps.raw), bool)
    return build_thetas(trait, scale, metadata, gaps, diagnostics, imbalance.adjust_gaps(gaps), decided)
