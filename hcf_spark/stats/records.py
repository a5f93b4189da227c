"""Immutable records of arrays: the inputs and outputs of kernels."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Self, TypeAlias, dataclass_transform

import numpy as np
import pyarrow as pa

Text: TypeAlias = pa.Array  # of strings, which are slow as Python objects


@dataclass_transform(frozen_default=True)
class Record:
    """Each field is a NumPy array, `Text` or None."""

    kinds: ClassVar[dict[str, type["Record"]]] = {}

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, eq=False)(cls)
        Record.kinds[cls.kind()] = cls

    @classmethod
    def kind(cls) -> str:
        return f"{cls.__module__}.{cls.__name__}"

    @classmethod
    def single(cls, **values: Any) -> Self:
        """Return a record of one row, so that joining the partitions' records gives one row per partition."""
        return cls(**{name: np.asarray(value)[None] for name, value in values.items()})

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """Concatenate records field by field."""
        if len(parts) == 1:
            return parts[0]
        return cls(
            **{name: _concatenate([getattr(part, name) for part in parts]) for name in parts[0].arrays()}
        )

    def arrays(self) -> dict[str, Any]:
        """Return the fields that are not None."""
        items = ((field.name, getattr(self, field.name)) for field in fields(self))  # type: ignore[arg-type]
        return {name: values for name, values in items if values is not None}

    def take(self, rows: np.ndarray | slice) -> Self:
        """Select rows by index. All fields must have the same length."""
        return type(self)(**{name: _take_rows(values, rows) for name, values in self.arrays().items()})


def _concatenate(parts: list[Any]) -> Any:
    return np.concatenate(parts) if isinstance(parts[0], np.ndarray) else pa.concat_arrays(parts)


def _take_rows(values: Any, rows: np.ndarray | slice) -> Any:
    if isinstance(rows, slice):
        return values[rows]
    return values.take(rows, axis=0) if isinstance(values, np.ndarray) else values.take(rows)
