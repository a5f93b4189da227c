"""Shifts of real ratings that keep them on their scale, for planting a known bias."""

from dataclasses import dataclass

import numpy as np

from hcf_spark.stats.ragged import Groups

_MAX_STEPS = 50
_TOLERANCE = 1e-3  # relative error of a mean shift


@dataclass(frozen=True)
class RatingScale:
    minimum: float
    maximum: float
    values: np.ndarray | None  # sorted, if the scale is discrete
    log_offset: float | None  # if shifts are proportional to rating + `log_offset`
    is_sparse: bool  # most ratings are the minimum, as with rare events

    def compute_headroom(self, rating: np.ndarray, shift: np.ndarray | float) -> np.ndarray:
        """Return the distance to the end of the scale in the direction of `shift`."""
        return np.where(np.less(shift, 0), rating - self.minimum, self.maximum - rating)

    def shift_ratings(
        self,
        rating: np.ndarray,
        evaluators: Groups,
        mask: np.ndarray,
        shift: np.ndarray,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """Return `rating`, with the expected mean of each evaluator's rows in `mask` moved by their `shift`."""
        row_shift, size = shift[evaluators.codes], np.abs(shift)
        headroom = self.compute_headroom(rating, row_shift)
        if self.is_sparse:
            # Whole events are removed or added. A probability from the few events in `mask` would be noisy.
            mean_headroom = evaluators.mean(headroom)[evaluators.codes]
            expected = mean_headroom * (headroom @ mask) / max(mean_headroom @ mask, 1e-300)
            is_moved = mask & (rng.random(len(rating)) * expected < np.abs(row_shift))
            return np.where(is_moved, np.where(row_shift < 0, self.minimum, self.maximum), rating)
        # Ratings at the end of the scale cannot move, so the others move further.
        unit, step = 1 if self.log_offset is None else rating + self.log_offset, size
        for _ in range(_MAX_STEPS):
            distance = mask * np.minimum(step[evaluators.codes] * unit, headroom)
            achieved = evaluators.mean(distance, mask=mask)
            correction = np.divide(size, achieved, out=np.ones_like(size), where=achieved > 0)
            if np.allclose(correction, 1, _TOLERANCE):
                break
            step = step * np.minimum(correction, 100)
        return self._round_randomly(
            (rating + np.sign(row_shift) * distance).clip(self.minimum, self.maximum), rng
        )

    def _round_randomly(self, rating: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return one of the two neighbouring `values`, with the probabilities that preserve the mean."""
        if self.values is None:
            return rating
        position = np.interp(rating, self.values, np.arange(len(self.values)))
        return self.values[(position + rng.random(len(rating))).astype(int)]
