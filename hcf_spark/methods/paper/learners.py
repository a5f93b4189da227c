"""The scikit-learn learners of the `paper` method: the published pair, or the user's."""

import warnings
from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator, clone, is_classifier, is_regressor
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.utils import all_estimators
from sklearn.utils._param_validation import InvalidParameterError

from hcf_spark.errors import SettingsError

PAPER_FOREST = {"n_estimators": 100, "max_features": 20, "max_depth": 5, "min_samples_leaf": 2}


class Learners(NamedTuple):
    rating: BaseEstimator
    trait: BaseEstimator

    def with_seed(self, seed: int) -> "Learners":
        """Return clones in which every unset `random_state` is `seed`."""
        return Learners(_clone_with_seed(self.rating, seed), _clone_with_seed(self.trait, seed))


def make_learners(rating: Any = None, trait: Any = None) -> Learners:
    """Build learners from objects, names or `{name, params}`, and validate each by a trial fit."""
    return Learners(
        RandomForestRegressor(**PAPER_FOREST) if rating is None else _make_learner("rating_learner", rating),
        LogisticRegression() if trait is None else _make_learner("trait_learner", trait),
    )


def _make_learner(setting: str, learner_spec: Any) -> BaseEstimator:
    by_name = isinstance(learner_spec, str | Mapping)
    try:
        learner = (
            _build_learner({"name": learner_spec} if isinstance(learner_spec, str) else learner_spec)
            if by_name
            else clone(learner_spec)
        )
        _check_kind(learner, may_classify=setting == "trait_learner")
        _run_trial_fit(learner, raise_all=by_name)
    except (TypeError, ValueError, AttributeError) as error:
        raise SettingsError(f"setting `{setting}` cannot be used: {error}") from None
    return learner


def _build_learner(spec: Mapping[str, Any]) -> BaseEstimator:
    params = spec.get("params") or {}
    if "name" not in spec or set(spec) - {"name", "params"} or not isinstance(params, Mapping):
        raise ValueError("write it as {name: Ridge, params: {alpha: 1.0}}")
    # Looked up in a list, never imported, so that a config file cannot run other code.
    estimators = dict(all_estimators(["regressor", "classifier"]))
    name = str(spec["name"])
    class_name = name.rpartition(".")[2] if name.startswith("sklearn.") else name
    if class_name not in estimators:
        matches = get_close_matches(class_name, estimators, n=1)
        remedy = f"did you mean `{matches[0]}`?" if matches else "pass other learners as objects, in Python"
        raise ValueError(f"`{name}` is not a scikit-learn regressor or classifier: {remedy}")
    return estimators[class_name](**params)


def _check_kind(learner: BaseEstimator, may_classify: bool) -> None:
    gives_probabilities = is_classifier(learner) and hasattr(learner, "predict_proba")
    if not (is_regressor(learner) or (may_classify and gives_probabilities)):
        expected = "a regressor, or a classifier with `predict_proba`" if may_classify else "a regressor"
        raise ValueError(f"{type(learner).__name__} is not {expected}")


def _run_trial_fit(learner: BaseEstimator, raise_all: bool) -> None:
    features = np.random.default_rng(0).normal(size=(200, 20))
    try:
        with warnings.catch_warnings(action="ignore"):
            _clone_with_seed(learner, 0).fit(features, np.arange(len(features)) % 2)
    except Exception as error:
        # A user's object may require the real features, and fail only on these synthetic ones.
        if raise_all or isinstance(error, InvalidParameterError):
            raise ValueError(str(error)) from None


def _clone_with_seed(learner: BaseEstimator, seed: int) -> BaseEstimator:
    params = learner.get_params()
    unset_seeds = [name for name in params if name.split("__")[-1] == "random_state" and params[name] is None]
    return clone(learner).set_params(**dict.fromkeys(unset_seeds, seed))
