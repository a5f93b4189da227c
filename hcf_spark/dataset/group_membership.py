"""Assignment of each evaluator to one value of `group_by`."""

import numpy as np
import pyarrow as pa

from hcf_spark.errors import InputError
from hcf_spark.stats.records import Record, Text

_MIN_MODAL_SHARE = 2 / 3  # of an evaluator's rows
_MAX_AMBIGUOUS_SHARE = 0.2  # of the evaluators who have more than one row


class GroupAmbiguity(Record):
    counts: np.ndarray  # per partition: evaluators with several rows, several groups, and no dominant group
    example: Text


def assign_groups(group: Text | None, evaluator: np.ndarray, ids: Text) -> tuple[Text, GroupAmbiguity]:
    """Return each evaluator's modal group, and counts of ambiguous assignments."""
    if group is None:
        return pa.nulls(len(ids), ids.type), GroupAmbiguity(np.zeros((1, 3), int), ids[:0])
    counts = pa.table({"evaluator": evaluator, "group": group}).drop_null()
    counts = counts.group_by(["evaluator", "group"]).aggregate([([], "count_all")])
    counts = counts.sort_by([("count_all", "descending"), ("group", "ascending")])
    evaluator_index, rows = counts["evaluator"].to_numpy(), counts["count_all"].to_numpy()
    member, first = np.unique(evaluator_index, return_index=True)
    modal_row, total = np.full(len(ids), -1), np.bincount(evaluator_index, rows)[member]
    modal_row[member] = first
    masks = total > 1, rows[first] < total, rows[first] < _MIN_MODAL_SHARE * total
    ambiguity = GroupAmbiguity(np.sum(masks, axis=1)[None], ids.take(member[masks[-1]][:1]))
    return counts["group"].combine_chunks().take(pa.array(modal_row, mask=modal_row < 0)), ambiguity


def count_ambiguous(ambiguity: GroupAmbiguity, column: str | None) -> int:
    """Return the number of evaluators with several groups. Raise if too many have no dominant group."""
    several_rows, several_groups, ambiguous = ambiguity.counts.sum(0)
    if ambiguous > _MAX_AMBIGUOUS_SHARE * several_rows:
        raise InputError(
            f"{ambiguous:,} evaluators, such as {ambiguity.example[0].as_py()!r}, have no clear value of {column!r}: "
            "it varies between their rows. Set `group_by` (--group-by) to a column of the evaluator, or audit "
            "each value apart with `where` (--where)"
        )
    return int(several_groups)
