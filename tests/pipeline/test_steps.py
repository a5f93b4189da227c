"""Single steps: honesty of the factors, co-treated gaps, blocks, and the numbers of iterations and folds."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from pipeline.shared import get_ratings

from hcf_spark.config import Settings
from hcf_spark.dataset import blocks
from hcf_spark.dataset.by_evaluator import assign_folds
from hcf_spark.dataset.markets import find_markets
from hcf_spark.dataset.partitions import Profiles
from hcf_spark.engine.driver import DriverEngine
from hcf_spark.inputs import Inputs
from hcf_spark.methods import honest
from hcf_spark.methods.calibrated.evaluator_factors import fit_evaluator_factors, plan_als
from hcf_spark.methods.calibrated.gaps import estimate_raw_gaps
from hcf_spark.methods.calibrated.intercepts import fit_intercepts
from hcf_spark.methods.calibrated.item_factors import choose_fold_count, project_items, refit_items
from hcf_spark.stats.als import AlsParameters

ALS = AlsParameters(rank=4, penalty=0.1, iterations=3, seed=0)


def build_dataset(table, **options):
    settings = Settings(**options)
    with Inputs({"ratings": table}, settings).open() as inputs:
        return inputs.build_dataset(settings)


def collect_evaluator_ids(dataset, raw_gaps):
    def select_profiles(profiles, diagnostics) -> Profiles:
        return profiles.take(diagnostics.local_index)

    inputs = {"profiles": dataset.profiles, "diagnostics": raw_gaps.diagnostics}
    profiles = dataset.engine.collect(dataset.engine.map_partitions(select_profiles, **inputs))
    return np.array(profiles.id.to_pylist(), int)


def test_adding_to_one_evaluators_treated_ratings_moves_their_raw_gap_and_no_factor():
    def fit_factors_and_gaps(table):
        dataset = build_dataset(table, folds=2, parallelism=3, scale="any")
        collect, intercepts, markets = dataset.engine.collect, fit_intercepts(dataset), find_markets(dataset)
        control_fit = fit_evaluator_factors(dataset, intercepts, ALS)
        projected = project_items(dataset, intercepts, control_fit)
        refitted = refit_items(dataset, markets, intercepts, control_fit, ALS, 2)
        [raw] = estimate_raw_gaps(dataset, markets, refitted)
        factors = (
            collect(control_fit.factors).factors,
            collect(projected).features,
            collect(refitted).features,
        )
        return factors, pd.Series(collect(raw.gaps).raw, collect_evaluator_ids(dataset, raw))

    table = get_ratings()
    factors, gaps = fit_factors_and_gaps(table)
    evaluator = gaps.index[0]
    new_factors, new_gaps = fit_factors_and_gaps(
        table.assign(rating=table.rating + 7 * table.treated * (table.evaluator == evaluator))
    )
    for expected, actual in zip(factors, new_factors, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-5)
    np.testing.assert_allclose(new_gaps - gaps, 7.0 * (gaps.index == evaluator), atol=1e-4)


@pytest.fixture
def training_counts(monkeypatch):
    """For each copy that ALS is given, the number of ratings by the evaluator's global index."""
    counts, factorize = {}, DriverEngine.factorize

    def record_counts(engine, ratings, id_count, als, copies):
        global_index, offset = np.divmod(engine.collect(ratings).user, len(copies))
        for index, copy in enumerate(copies):
            counts[copy] = pd.Series(global_index[offset == index]).value_counts().to_dict()
        return factorize(engine, ratings, id_count, als, copies)

    monkeypatch.setattr(DriverEngine, "factorize", record_counts)
    return counts


def list_evaluators(dataset):
    """Return each evaluator's `id_hash`, `n` and `n_treated`, indexed by global index."""
    partitions = enumerate(zip(dataset.profiles.data, dataset.metadata.data, strict=True))
    return pd.concat(
        pd.DataFrame(
            {"id_hash": profiles.hash, "n": metadata.n, "n_treated": profiles.n_treated[:, 0]},
            index=np.arange(len(metadata.n)) * dataset.engine.partition_count + partition_index,
        )
        for partition_index, ([profiles], [metadata]) in partitions
    )


@pytest.mark.parametrize(("rows_per_call", "folds"), [(1, 3), (10**9, None)])
def test_no_row_of_a_fold_is_in_its_own_factorization(training_counts, monkeypatch, rows_per_call, folds):
    dataset = build_dataset(get_ratings(), folds=folds, parallelism=3)
    monkeypatch.setattr(honest, "_ROWS_PER_CALL", rows_per_call)
    honest.factorize_without_folds(dataset, ALS, 3, lambda ratings, mask: ratings.y)
    evaluators = list_evaluators(dataset)
    own_fold = assign_folds(evaluators.id_hash.to_numpy(), 3)
    assert training_counts == {fold: evaluators.n[own_fold != fold].to_dict() for fold in range(3)}


def test_evaluator_factors_are_fitted_to_control_ratings_only(training_counts):
    table = get_ratings()
    for column in ("item", "evaluator"):  # the training mask would also drop low-count rows
        table = table[table.groupby(column).rating.transform("size") >= 20]
    dataset = build_dataset(table, parallelism=2)
    fit_evaluator_factors(dataset, fit_intercepts(dataset), ALS)
    evaluators = list_evaluators(dataset)
    assert training_counts == {0: (evaluators.n - evaluators.n_treated).to_dict()}


def test_co_treated_gaps_equal_those_of_a_self_join():
    table = get_ratings()
    table["treated"] = ((table.evaluator + table.item) % 9 == 0).astype(int)
    dataset = build_dataset(table, parallelism=3)
    intercepts = fit_intercepts(dataset)
    features = project_items(dataset, intercepts, fit_evaluator_factors(dataset, intercepts, ALS))
    [raw] = estimate_raw_gaps(dataset, find_markets(dataset), features)
    gaps, ids = dataset.engine.collect(raw.gaps), collect_evaluator_ids(dataset, raw)

    treated = table.loc[(table.treated == 1) & table.evaluator.isin(ids), ["evaluator", "item"]]
    pairs = treated.merge(treated, on="item", suffixes=("", "_other")).query("evaluator != evaluator_other")
    other_gaps = pd.DataFrame(gaps.factor_gap, ids).loc[pairs.evaluator_other]
    item_means = other_gaps.groupby([pairs.evaluator.to_numpy(), pairs.item.to_numpy()]).mean()
    by_evaluator = item_means.groupby(level=0)
    expected = by_evaluator.sum().div(by_evaluator.size() + 0.5, axis=0).reindex(ids, fill_value=0)
    assert np.count_nonzero(expected[0]) > 100
    np.testing.assert_allclose(gaps.co_treated_gap, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("rating_count", "evaluator_count", "item_count", "expected"),
    [(1e5, 300, 300, 40), (1e7, 3e4, 3e4, 8), (1e7, 3e4, 2e6, 15)],
    ids=["small", "large and dense", "large with low-count items"],
)
def test_iterations_are_few_only_on_a_large_dense_table(rating_count, evaluator_count, item_count, expected):
    statistics = SimpleNamespace(
        rating_count=rating_count,
        control_count=rating_count,
        evaluator_count=evaluator_count,
        item_count=item_count,
        traits=[SimpleNamespace(pair_level=False)],
    )
    dataset = SimpleNamespace(statistics=statistics, engine=DriverEngine(1))
    assert plan_als(dataset, None, None, Settings(rank=8)).iterations == expected


@pytest.mark.parametrize(
    ("rating_count", "item_count", "folds", "expected"),
    [(1e5, 100, None, 5), (1e7, 1e4, None, 2), (1e7, 1e5, None, 3), (1e7, 1e6, None, 5), (1e7, 1e4, 7, 7)],
    ids=["small", "large and very dense", "large and dense", "large with low-count items", "specified"],
)
def test_folds_are_few_only_on_a_large_dense_table(rating_count, item_count, folds, expected):
    statistics = SimpleNamespace(rating_count=rating_count, item_count=item_count)
    assert choose_fold_count(statistics, ALS, Settings(folds=folds).fold_choices) == expected


@pytest.mark.parametrize("max_merges", [0, 1000], ids=["label propagation", "on the driver"])
def test_blocks_are_found_along_paths_that_cross_partitions(monkeypatch, max_merges):
    monkeypatch.setattr(blocks, "MAX_DRIVER_MERGES", max_merges)
    ids = [*range(10), *range(20, 26), 40]  # evaluator k rates items k and k + 1, 20 variants of each
    rows = [(k, 20 * (k + step) + v, float(v), v % 2) for k in ids for step in (0, 1) for v in range(20)]
    table = pd.DataFrame(rows, columns=["evaluator", "item", "rating", "treated"])
    dataset = build_dataset(table, parallelism=3)
    actual, collect = blocks.find_blocks(dataset), dataset.engine.collect
    assert (actual.count, actual.largest_share) == (3, pytest.approx(10 / 17))
    assert list(actual.largest.values()) == [10, 6, 0]
    partitioned_ids = pd.Series(collect(dataset.profiles).id.to_pylist()).astype(int)
    members = partitioned_ids.groupby(collect(actual.membership).block).agg(sorted)
    assert sorted(members) == [ids[:10], ids[10:16], [40]]
