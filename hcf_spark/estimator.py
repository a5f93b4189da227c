"""The audit pipeline, from input tables to an `Audit`."""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from datetime import UTC, datetime
from functools import partial
from importlib.metadata import distributions
from typing import Any

from threadpoolctl import threadpool_limits

from hcf_spark.audit import Audit, create_run_id
from hcf_spark.config import Settings
from hcf_spark.dataset.balance import require_balance
from hcf_spark.dataset.build import RatingDataset
from hcf_spark.dataset.markets import Markets, find_markets
from hcf_spark.engine.interface import PartitionedDataset
from hcf_spark.inputs import Inputs, OpenInputs
from hcf_spark.methods.calibrated.evaluator_factors import fit_evaluator_factors, plan_als
from hcf_spark.methods.calibrated.experiments import compare_with_zero, needs_item_factors
from hcf_spark.methods.calibrated.gaps import estimate_raw_gaps
from hcf_spark.methods.calibrated.intercepts import fit_intercepts
from hcf_spark.methods.calibrated.item_factors import (
    ItemFeatures,
    choose_fold_count,
    project_items,
    refit_items,
)
from hcf_spark.methods.calibrated.peers import compare_with_peers
from hcf_spark.methods.estimates import TraitEstimates
from hcf_spark.readers.read import TableLike, is_frame
from hcf_spark.results.effects import flag_evaluators
from hcf_spark.results.summarize import summarize
from hcf_spark.results.tables import build_result_tables
from hcf_spark.stats.als import AlsParameters
from hcf_spark.stopwatch import Stopwatch
from hcf_spark.summary import Run
from hcf_spark.version import __version__

Method = Callable[[RatingDataset, Markets, Settings, Stopwatch], list[TraitEstimates]]
_RECORDED_LIBRARIES = ("numpy", "scipy", "pandas", "scikit-learn", "doubleml")


class EvaluatorBias:
    """Estimates each evaluator's bias for or against a trait.

    Takes the settings of `hcf_spark.config.Settings` by name.
    """

    def __init__(self, **settings: Any) -> None:
        # These two tables may be DataFrames, which cannot be recorded as settings.
        self._frames = {
            role: settings.pop(role) for role in ("items", "reference") if is_frame(settings.get(role))
        }
        self.settings = Settings.parse(settings)

    def fit(
        self,
        ratings: TableLike,
        items: TableLike | None = None,
        reference: TableLike | None = None,
        run_id: str | None = None,
    ) -> Audit:
        """Audit `ratings`. Each table is a DataFrame, a path, or a catalog table's name."""
        settings, stage = self.settings, Stopwatch()
        run_method = _select_method(settings)
        # The engine runs its own threads. BLAS threads would compete with them, and would make sums vary by machine.
        with threadpool_limits(1, "blas"), ExitStack() as scope:
            with stage("Read the ratings"):
                inputs = scope.enter_context(self.open_inputs(ratings, items, reference))
                dataset = inputs.build_dataset(settings, as_given=settings.method == "paper")
                if settings.randomized and settings.controls:
                    require_balance(dataset, inputs.prepared.control_names)
            with stage("Find markets"):
                markets = find_markets(dataset, settings.trait_level)
            estimates = run_method(dataset, markets, settings, stage)
            with stage("Test"):
                inference = flag_evaluators(dataset, markets, estimates, settings)
            with stage("Trace evidence and impact"):
                results = build_result_tables(dataset, markets, inference, settings)
                summary = summarize(inputs.prepared, dataset, markets, inference, results, settings)
        recorded, versions = settings.model_dump(mode="json"), _get_versions(inputs.spark)
        run = Run(
            run_id or create_run_id(),
            datetime.now(UTC),
            recorded,
            versions,
            inputs.sources,
            summary,
            stage.seconds,
        )
        return Audit.from_results(run, results.tables, inputs.result_workspace, inputs.spark)

    def open_inputs(
        self, ratings: TableLike, items: TableLike | None = None, reference: TableLike | None = None
    ) -> AbstractContextManager[OpenInputs]:
        """Read and preprocess the tables given here, or else those given as settings."""
        tables: dict[str, TableLike] = {"ratings": ratings}
        for role, table in (("items", items), ("reference", reference)):
            table = self._frames.get(role, getattr(self.settings, role)) if table is None else table
            if table is not None:
                tables[role] = table
        return Inputs(tables, self.settings).open()


def run_calibrated_method(
    dataset: RatingDataset, markets: Markets, settings: Settings, stage: Stopwatch
) -> list[TraitEstimates]:
    """Steps 1 to 5 of the method page. `flag_evaluators` is step 6."""
    features, als = None, AlsParameters(0, 0.0, 0, settings.seed)
    if needs_item_factors(dataset, markets, has_owners=settings.cluster is not None):
        features, als = _fit_item_features(dataset, markets, settings, stage)
    with stage("Estimate each evaluator's gap"):
        gaps_by_trait = estimate_raw_gaps(dataset, markets, features)
    with stage("Compare with peers"):
        compare = compare_with_zero if dataset.design.has_known_zero else compare_with_peers
        return [compare(dataset, markets, gaps, als) for gaps in gaps_by_trait]


def _fit_item_features(
    dataset: RatingDataset, markets: Markets, settings: Settings, stage: Stopwatch
) -> tuple[PartitionedDataset[ItemFeatures], AlsParameters]:
    """Steps 1 to 3."""
    with stage("Centre the ratings"):
        intercepts = fit_intercepts(dataset)
    with stage("Choose the rank"):
        als = plan_als(dataset, markets, intercepts, settings)
    with stage("Learn taste from control ratings"):
        control_fit = fit_evaluator_factors(dataset, intercepts, als)
    with stage("Learn items, leaving each fold out"):
        if settings.item_factors == "project":
            features = project_items(dataset, intercepts, control_fit)
        else:
            fold_count = choose_fold_count(dataset.statistics, als, settings.fold_choices)
            features = refit_items(dataset, markets, intercepts, control_fit, als, fold_count)
    return features, als


def _select_method(settings: Settings) -> Method:
    if settings.method == "calibrated":
        return run_calibrated_method
    from hcf_spark.methods.paper import estimates  # scikit-learn is slow to import

    return partial(estimates.run_paper_method, estimates.build_paper_model(settings))


def _get_versions(spark: Any) -> dict[str, str]:
    libraries = {
        name: library.version for name in _RECORDED_LIBRARIES for library in distributions(name=name)
    }
    return {"hcf-spark": __version__, **({"spark": spark.version} if spark else {}), **libraries}
