"""The `set_aside` column: for each row, the first reason that it is not used."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from hcf_spark.schema import SetAside

USABLE = -1
REASONS = list(SetAside)
# A row without ids, such as a total under the table, may hold anything. So may one that is not rated.
_UNVALIDATED = (SetAside.MISSING_EVALUATOR, SetAside.MISSING_ITEM, SetAside.MISSING_VALUE)


def assign_reasons(codes: np.ndarray, conditions: Mapping[SetAside, np.ndarray]) -> np.ndarray:
    """Return `codes` with each reason set where its condition holds, unless an earlier reason applies."""
    codes = codes.copy()
    for reason, condition in conditions.items():
        if condition.any():
            code = REASONS.index(reason)
            codes[condition & ((codes == USABLE) | (codes > code))] = code
    return codes


def set_rows_aside(batch: pa.RecordBatch, reason: SetAside, condition: np.ndarray) -> pa.RecordBatch:
    return set_column(batch, "set_aside", assign_reasons(batch["set_aside"].to_numpy(), {reason: condition}))


def set_column(batch: pa.RecordBatch, name: str, values: np.ndarray | pa.Array) -> pa.RecordBatch:
    return batch.set_column(batch.schema.get_field_index(name), name, pa.array(values))


def build_reason_mask(batch: pa.RecordBatch, reason: SetAside) -> np.ndarray:
    return batch["set_aside"].to_numpy() == REASONS.index(reason)


def filter_usable(batch: pa.RecordBatch) -> pa.RecordBatch:
    return batch.filter(batch["set_aside"].to_numpy() == USABLE)


def build_validated_mask(codes: np.ndarray) -> np.ndarray:
    """True for the rows in which an invalid value is an error."""
    return np.logical_and.reduce([codes != REASONS.index(reason) for reason in _UNVALIDATED])
