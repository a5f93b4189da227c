"""The records of the partitioned dataset, and the messages between evaluator and item partitions.

An evaluator partition sorts its ratings by item partition, and an item partition stores them in arrival order, so a
message is an array that needs no ids and no join. A *rater* is an (evaluator, item partition) pair: per-evaluator
values are sent once per rater, not once per rating.
"""

from functools import cached_property

import numpy as np

from hcf_spark.engine.interface import R, ShuffleOutput
from hcf_spark.stats.controls import encode_controls
from hcf_spark.stats.ragged import Groups, nest_groups
from hcf_spark.stats.records import Record, Text
from hcf_spark.stats.traits import TraitRegression, expand_intercepts


class EvaluatorPartition(Record):
    # Per rating
    evaluator: np.ndarray
    traits: np.ndarray  # bits
    y: np.ndarray  # the rating minus `intercepts`, so that no gap can leak into the factors
    # Per evaluator, in hash order
    intercepts: np.ndarray  # see stats.traits.expand_intercepts
    is_modeled: np.ndarray  # whether they need item factors
    # Per rater
    rater: np.ndarray  # the evaluator
    rater_bounds: np.ndarray

    @property
    def size(self) -> int:
        return len(self.intercepts)

    @cached_property
    def evaluators(self) -> Groups:
        return Groups(self.evaluator, self.size)

    @cached_property
    def regression(self) -> TraitRegression:
        return TraitRegression(self.evaluators, self.traits, self.intercepts.shape[1] - 1)

    def restore_ratings(self) -> np.ndarray:
        return self.y + expand_intercepts(self.intercepts, self.evaluator, self.traits)

    def find_rows(self, local_indices: np.ndarray) -> tuple[np.ndarray, Groups]:
        """Return the row indices of the given evaluators' ratings, and their grouping by evaluator."""
        position = np.full(self.size, -1)
        position[local_indices] = np.arange(len(local_indices))
        rows = np.flatnonzero((codes := position[self.evaluator]) >= 0)
        return rows, Groups(codes[rows], len(local_indices))

    def send_to_items(self, per_evaluator: R) -> ShuffleOutput[R]:
        return ShuffleOutput(per_evaluator.take(self.rater), self.rater_bounds)


class ItemPartition(Record):
    # Per rating
    item: np.ndarray
    rater: np.ndarray
    traits: np.ndarray
    y: np.ndarray  # as in EvaluatorPartition
    bounds: np.ndarray
    # Per item, in hash order
    item_global_index: np.ndarray  # see engine.interface.Partition.to_global_index
    # Per rater
    rater_global_index: np.ndarray
    fold: np.ndarray
    is_modeled: np.ndarray
    is_peer: np.ndarray  # see EvaluatorMetadata
    # Per rating, if there are rings: the row of the ring root's rating of the same item, or else the rating's own
    root_row: np.ndarray | None = None

    @cached_property
    def items(self) -> Groups:
        return Groups(self.item, len(self.item_global_index))

    @cached_property
    def peer_mask(self) -> np.ndarray:
        return self.is_peer[self.rater]

    def to_root_rows(self, values: np.ndarray) -> np.ndarray:
        """Return per-rating `values`, with a ring member's replaced by the root's, who stands for the ring."""
        return values if self.root_row is None else values.take(self.root_row, axis=0)

    def sum_other_peers(self, values: np.ndarray) -> np.ndarray:
        """Return, per rating, the sum of `values` over the item's peers other than the evaluator and their ring."""
        own = np.where(self.peer_mask, values, 0.0)
        total = self.items.sum(own)[self.items.codes]
        if self._pairs is not None:
            own = np.bincount(self._pairs, own)[self._pairs]
        return self.to_root_rows(total - own)

    @cached_property
    def _pairs(self) -> np.ndarray | None:
        """Each rating's (rater, item) index, or None if no pair has several ratings."""
        is_first = (np.diff(self.item, prepend=-1) != 0) | (np.diff(self.rater, prepend=-1) != 0)
        return None if is_first.all() else is_first.cumsum() - 1

    def get_folds(self, folds: int) -> np.ndarray:
        """Return the fold of each rating's evaluator."""
        return (self.fold % folds)[self.rater]

    def expand_intercepts(self, intercepts: np.ndarray) -> np.ndarray:
        """Return each rating's intercept, from per-rater `intercepts`."""
        return expand_intercepts(intercepts, self.rater, self.traits)

    def send_to_evaluators(self, per_rating: R, rows: np.ndarray | None = None) -> ShuffleOutput[R]:
        """Shuffle one row per rating, or per rating in `rows`, to the evaluator partitions."""
        return ShuffleOutput(per_rating, self.bounds if rows is None else np.searchsorted(rows, self.bounds))

    def send_to_modeled(self, per_rating: R) -> ShuffleOutput[R]:
        """Shuffle only the rows of modeled evaluators."""
        rows = np.flatnonzero(self.is_modeled[self.rater])
        return self.send_to_evaluators(per_rating.take(rows), rows)


class EvaluatorMetadata(Record):
    """Per evaluator: the counts, statuses and roles that estimation reads."""

    n: np.ndarray
    status: np.ndarray  # (evaluators, traits): see stats.status
    reference: np.ndarray
    grouped: np.ndarray
    half: np.ndarray  # cross-fitting half; see stats.ordering
    is_peer: np.ndarray  # whether their ratings enter other evaluators' estimates; see dataset.weights
    scale_error: np.ndarray | None = None  # see outliers.OutlierModel.estimate_scale_error


class Profiles(Record):
    """Per evaluator: the fields that only the result tables read."""

    id: Text
    hash: np.ndarray
    n_treated: np.ndarray  # these four have a column for each trait
    naive_theta: np.ndarray
    naive_se: np.ndarray
    naive_dof: np.ndarray
    group: Text
    copy_of: Text
    agreement: np.ndarray | None = None  # these four are set by dataset.weights
    noise_sd: np.ndarray | None = None
    severity: np.ndarray | None = None
    ring: Text | None = None


class Covariates(Record):
    """Per rating of an evaluator partition."""

    controls: np.ndarray
    owner: np.ndarray | None = None  # a hash; an item without an owner is its own
    time: np.ndarray | None = None
    stratum: np.ndarray | None = None  # a hash; in a paired design without `strata`, the item's
    weight: np.ndarray | None = None  # the number of observations behind the rating
    mean_controls: np.ndarray | None = None  # encoded, and averaged over repeats; None without repeats

    def encode_controls(self, levels: tuple[int, ...]) -> np.ndarray:
        """Return the design-matrix columns of the controls."""
        return encode_controls(self.controls, levels) if self.mean_controls is None else self.mean_controls

    def group_strata(self, evaluators: Groups) -> Groups:
        """Return the ratings grouped by evaluator and stratum, or by evaluator if there are no strata."""
        return evaluators if self.stratum is None else nest_groups(evaluators, self.stratum)[0]


class OriginalRatings(Record):
    """An evaluator partition's ratings on the input scale, with their item ids."""

    rating: np.ndarray
    item: np.ndarray  # an index into `item_id` and `item_hash`
    item_id: Text
    item_hash: np.ndarray
    owner: Text | None = None  # per rating
    item_label: Text | None = None  # per item


class Links(Record):
    """Per rater: the connected component within this partition."""

    component: np.ndarray
    bounds: np.ndarray
    evaluator: np.ndarray | None = None  # in evaluator partitions
    has_peer: np.ndarray | None = None  # in item partitions: another evaluator rated one of their items
