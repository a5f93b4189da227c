"""A simulated table of ratings, with each evaluator's true bias."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.optimize import brentq
from scipy.special import expit

from hcf_spark.errors import SettingsError


@dataclass(frozen=True)
class World:
    ratings: pd.DataFrame  # evaluator, item, rating, treated; the ids are integers
    truth: pd.DataFrame  # evaluator, theta

    def to_arrow(self, table_name: str) -> pa.Table:
        return pa.table(dict(getattr(self, table_name).items()))


class Simulation(Protocol):
    def world(self) -> World: ...


def require(condition: bool, message: str) -> None:
    """Raise SettingsError with `message` unless `condition` holds."""
    if not condition:
        raise SettingsError(message)


def compute_probabilities(log_odds: np.ndarray, mean: float) -> np.ndarray:
    """Return expit(intercept + `log_odds`), with the intercept for which the probabilities average `mean`."""
    if not log_odds.size:
        return log_odds
    intercept = brentq(lambda shift: expit(shift + log_odds).mean() - mean, -40, 40, xtol=1e-6)
    return expit(intercept + log_odds)
