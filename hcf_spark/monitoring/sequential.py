"""Sequential tests of each evaluator over the interim analyses of a series.

Evidence of bias in one direction is a likelihood ratio of the pooled estimate, averaged over a mixture of effect
sizes and of change points. Under the null it is a martingale along a window sequence, and so an e-value at any
stopping time. It is corrected for the overshoot of discrete monitoring.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import special

from hcf_spark.monitoring.series import WindowSequence
from hcf_spark.summary import Run

KEY = ["trait", "evaluator"]
ESTIMATES = ["n", "theta", "se", "ci_high"]

# Effect sizes, in standard errors at the start of a span: each is just detectable at four times the ratings.
_EFFECT_SIZES = 3.5 / 2.0 ** np.arange(6)
# A schedule first tests people when they have few ratings, so most weight is on 4 to 16 times as many.
_SIZE_WEIGHTS = np.array([0.1, 0.6, 0.25, 0.03, 0.015, 0.005])
_SIZE_WEIGHTS_AFTER_CHANGE = np.array([0.4, 0.52, 0.05, 0.02, 0.007, 0.003])
# A bias may start each time that an evaluator's rating count doubles. The remaining weight is on bias throughout.
_CHANGE_POINT_WEIGHTS = (0.08, 0.15, 0.08, 0.03, 0.01, 0.005, 0.002, 0.001, 0.001, 0.001)
_ERROR_CORRELATION = 0.2  # correlation of one evaluator's errors in disjoint windows
_MIN_GROWTH = 0.25  # of a window; a smaller increment is dominated by the noise of refitting the factors
_MIN_Z_SCORE = 1.5  # below it, an e-value is too small to matter and is not computed
_MAX_SPAN_COUNT = 16  # per sequence and analysis
_CLEARING_Z_SCORE = float(special.ndtri(0.975))
_DOFS = np.geomspace(1e6, 1, 400)


@dataclass(frozen=True)
class PooledEstimate:
    """Sums over a span of ratings. Each array has a row per span and a column per evaluator."""

    score: np.ndarray  # of theta / se²
    information: np.ndarray  # of 1 / se²
    n: np.ndarray
    window_count: np.ndarray

    def take(self, index: object) -> "PooledEstimate":
        return PooledEstimate(*(values[index] for values in vars(self).values()))

    def subtract(self, earlier: "PooledEstimate", is_new_window: np.ndarray) -> "PooledEstimate":
        """Return the sums since `earlier`, or 0 where they are a small increment of a growing window."""
        has_grown = (earlier.information > 0) & (
            (earlier.n <= (1 - _MIN_GROWTH) * self.n)
            & (earlier.information <= (1 - _MIN_GROWTH) * self.information)
        )
        is_valid = (is_new_window | has_grown) & (self.information > earlier.information)
        pairs = zip(vars(self).values(), vars(earlier).values(), strict=True)
        return PooledEstimate(*(is_valid * (later - before) for later, before in pairs))

    def apply_design_effect(self) -> "PooledEstimate":
        design_effect = 1 + _ERROR_CORRELATION * np.maximum(self.window_count - 1, 0)
        return PooledEstimate(
            self.score / design_effect, self.information / design_effect, self.n, self.window_count
        )

    def compute_increments(self) -> np.ndarray:
        """Return the information that each row adds, at most its share of new ratings, since `se` is noisy."""
        by_count = self.information * np.diff(self.n, axis=0, prepend=0) / np.maximum(self.n, 1)
        return np.minimum(np.diff(self.information, axis=0, prepend=0), by_count).clip(0)

    def compute_e_values(
        self, unit: np.ndarray, weights: np.ndarray, min_effect: np.ndarray | float, increments: np.ndarray
    ) -> np.ndarray:
        """Return two arrays of e-values: for a bias above `min_effect`, and for one below its negative."""
        score = np.array([self.score, -self.score]) - min_effect * self.information
        cells = _, rows, columns = np.nonzero(score > _MIN_Z_SCORE * np.sqrt(self.information))
        size = unit[columns, None] * _EFFECT_SIZES
        log_ratio = size * score[cells][:, None] - size**2 * self.information[rows, columns, None] / 2
        overshoot = _compute_overshoot(size * np.sqrt(increments[rows, columns, None]))
        e_values = np.zeros(score.shape)
        e_values[cells] = (np.exp(np.minimum(log_ratio, 200)) / overshoot) @ weights
        return e_values

    def is_equivalent(self, margin: float) -> np.ndarray:
        """Return whether the whole 95% interval is closer to zero than `margin`."""
        return np.abs(self.score) + _CLEARING_Z_SCORE * np.sqrt(self.information) < margin * self.information


class History:
    """Estimates with a row for each interim analysis and a column for each trait and evaluator."""

    def __init__(self, rows: pd.DataFrame, runs: Sequence[Run], sequences: list[WindowSequence]) -> None:
        """`rows` has `KEY`, `ESTIMATES` and `analysis`, for the tested evaluators."""
        groups = rows.groupby(KEY)
        self.keys, self.column_indices = groups.size().index, groups.ngroup().to_numpy()
        estimates = np.full((4, len(runs), len(self.keys)), np.nan)
        estimates[:, rows.analysis, self.column_indices] = (
            rows.theta,
            rows.se,
            _compute_normal_se(rows),
            rows.n,
        )
        self.theta, self.se, normal_se, n = estimates
        self.tested, information = np.isfinite(self.theta), np.nan_to_num(normal_se**-2)
        self._windows = PooledEstimate(
            np.nan_to_num(self.theta) * information, information, np.nan_to_num(n), self.tested * 1.0
        )
        self._first_se = normal_se[self.tested.argmax(0), np.arange(len(self.keys))]
        self._min_effects = np.array([run.summary.min_effect for run in runs])
        self._sequences = sequences

    def compute_e_values(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the e-values by direction, analysis and evaluator, and the theta of each one's largest term."""
        total, largest, theta = np.zeros((3, 2, *self.theta.shape))
        for sequence in self._sequences:
            analyses = sequence.analyses
            for span, unit, weights in self._iter_components(sequence):
                pooled = span.apply_design_effect()
                term = sequence.weight * pooled.compute_e_values(
                    unit, weights, self._min_effects[analyses, None], pooled.compute_increments()
                )
                side, step, column = np.nonzero(term)
                term, cells = term[side, step, column], (side, np.array(analyses)[step], column)
                estimate = pooled.score[step, column] / pooled.information[step, column]
                theta[cells] = np.where(term > largest[cells], estimate, theta[cells])
                largest[cells] = np.maximum(largest[cells], term)
                total[cells] += term
        return self.tested * total, theta

    def compute_e_values_since(
        self, analysis: int, since: np.ndarray, margin: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Like `compute_e_values` at one `analysis`, from the ratings after each evaluator's analysis `since`.

        It averages over spans. One that is within `margin` is no evidence, or a small bias would reopen its case.
        """
        spans, is_later = self._build_recent_spans(analysis, since)
        pooled = spans.apply_design_effect()
        terms = (is_later & ~spans.is_equivalent(margin)) * pooled.compute_e_values(
            self._first_se, _SIZE_WEIGHTS, self._min_effects[analysis], np.zeros(is_later.shape)
        )
        theta = pooled.score / np.maximum(pooled.information, 1e-300)
        return terms.sum(1) / is_later.sum(0).clip(1), np.take_along_axis(theta, terms.argmax(1), 0)

    def is_equivalent_since(self, analysis: int, since: np.ndarray, margin: float) -> np.ndarray:
        """Return whether some span of ratings after each evaluator's analysis `since` is within `margin`."""
        spans, is_later = self._build_recent_spans(analysis, since)
        return (is_later & spans.is_equivalent(margin)).any(0)

    def _accumulate(self, sequence: WindowSequence) -> PooledEstimate:
        """Return the sums over all of the sequence's ratings, at each of its analyses."""
        has_ended = np.array(sequence.has_ended)[:, None]
        windows = vars(self._windows.take(sequence.analyses)).values()
        return PooledEstimate(*((each * has_ended).cumsum(0) + each * ~has_ended for each in windows))

    def _iter_components(
        self, sequence: WindowSequence
    ) -> Iterator[tuple[PooledEstimate, np.ndarray, np.ndarray]]:
        """Yield the sums from each change point on, the unit of the effect sizes, and their weights."""
        sums, columns = self._accumulate(sequence), np.arange(len(self.keys))
        # The other sequences start later, and so are change points themselves.
        weights = _CHANGE_POINT_WEIGHTS if sequence is self._sequences[0] else ()
        yield sums, self._first_se, (1 - sum(weights)) * _SIZE_WEIGHTS
        first_n, steps = sums.n[(sums.n > 0).argmax(0), columns], np.arange(len(sums.n))[:, None]
        for doublings, weight in enumerate(weights):
            is_reached = sums.n >= np.maximum(first_n, 1) * 2**doublings
            if not is_reached[:-1].any():
                return
            step = np.where(is_reached.any(0), is_reached.argmax(0), len(steps) - 1)
            earlier = sums.take((step, columns))
            span = sums.subtract(earlier, np.array(sequence.has_ended)[step])
            span = PooledEstimate(*((steps > step) * values for values in vars(span).values()))
            unit = np.maximum(earlier.apply_design_effect().information, 1e-300) ** -0.5
            yield span, unit, weight * _SIZE_WEIGHTS_AFTER_CHANGE

    @cached_property
    def _steps(self) -> list[list[tuple[WindowSequence, PooledEstimate, int]]]:
        """For each analysis: the sequences that have it, each with its sums and the analysis's index in it."""
        steps: list[list[tuple[WindowSequence, PooledEstimate, int]]] = [[] for _ in self.theta]
        for sequence in self._sequences:
            sums = self._accumulate(sequence)
            for step, analysis in enumerate(sequence.analyses):
                steps[analysis].append((sequence, sums, step))
        return steps

    def _build_recent_spans(self, analysis: int, since: np.ndarray) -> tuple[PooledEstimate, np.ndarray]:
        """Return spans that end at `analysis`, and whether each begins after an evaluator's analysis `since`."""
        spans, preceding = [], []
        for sequence, sums, step in self._steps[analysis]:
            spans.append(sums.take([step]))
            preceding.append(sequence.analyses[0] - 1)
            # After a window has ended, another sequence starts: its sums are the span since then.
            if step and (sequence is self._sequences[0] or not sequence.has_ended[step - 1]):
                starts = range(step - 1, -1, -1 - (step - 1) // _MAX_SPAN_COUNT)
                is_new_window = np.array([[sequence.has_ended[start]] for start in starts])
                spans.append(sums.take([step]).subtract(sums.take(list(starts)), is_new_window))
                preceding += [sequence.analyses[start] for start in starts]
        stacked = PooledEstimate(*map(np.vstack, zip(*(vars(span).values() for span in spans), strict=True)))
        return stacked, self.tested[analysis] & (np.array(preceding)[:, None] >= since)


def _compute_overshoot(step: np.ndarray) -> np.ndarray:
    """Return Siegmund's overshoot correction ν for a log-likelihood ratio with increments of deviation `step`."""
    half = np.maximum(step, 1e-6) / 2
    below, density = special.ndtr(half), np.exp(-(half**2) / 2) / np.sqrt(2 * np.pi)
    return (below - 0.5) / half / (half * below + density)


def _compute_normal_se(rows: pd.DataFrame) -> np.ndarray:
    """Return `se` inflated so that theta / se has normal tails, with degrees of freedom from the 95% interval."""
    dof = np.interp((rows.ci_high - rows.theta) / rows.se, special.stdtrit(_DOFS, 0.975), _DOFS)
    t = np.clip(np.abs(rows.theta / rows.se).to_numpy(), 0.1, 30)
    return rows.se.to_numpy() * t / -special.ndtri(special.stdtr(dof, -t))
