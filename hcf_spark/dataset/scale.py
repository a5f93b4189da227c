"""The model scale: the identity, or the logarithm where noise is proportional to the rating, as in prices."""

from dataclasses import dataclass

import numpy as np

from hcf_spark.stats.ragged import Groups

_MIN_LOG_LIKELIHOOD_GAIN = 0.3  # per rating; a skewed bounded scale stays well below it
MAX_DISCRETE_VALUES = 101  # distinct ratings


@dataclass(frozen=True)
class Scale:
    offset: float | None = None  # None for the identity; otherwise log(rating + offset)

    def transform(self, rating: np.ndarray) -> np.ndarray:
        return rating if self.offset is None else np.log(rating + self.offset)

    def invert(self, fitted: np.ndarray) -> np.ndarray:
        return fitted if self.offset is None else np.exp(fitted) - self.offset

    def compute_change(self, rating: np.ndarray, step: np.ndarray) -> np.ndarray:
        """Return the change in `rating` caused by adding `step` on the model scale."""
        return step if self.offset is None else (rating + self.offset) * np.expm1(step)

    def compute_unit(self, treated_mean: np.ndarray, theta: np.ndarray) -> np.ndarray:
        """Return the factor that converts `theta` on the model scale to rating units at `treated_mean`."""
        step = np.where(theta == 0, 1e-9, -theta)
        return self.compute_change(treated_mean, step) / step


def choose_scale(rating: np.ndarray, item: np.ndarray, min_rating: float) -> Scale:
    """Choose the scale by the Box-Cox likelihood of sampled ratings around their item means."""
    items = Groups(item, item.max(initial=0) + 1)
    dof, positive = 1 - 1 / items.counts[item], rating[rating > 0]
    if min_rating < 0 or not dof.any() or len(np.unique(rating)) <= MAX_DISCRETE_VALUES:
        return Scale()
    log = Scale(0.0 if min_rating > 0 else float(np.median(positive)) / 10)
    linear_squares, log_squares = (
        np.square(items.demean(values)).sum() for values in (rating, log.transform(rating))
    )
    gain = (
        np.log(linear_squares / log_squares) / 2 - np.average(log.transform(rating), weights=dof)
        if log_squares > 0
        else 0
    )
    return log if gain > _MIN_LOG_LIKELIHOOD_GAIN else Scale()
