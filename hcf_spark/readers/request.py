"""The parameters of reading one table."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from hcf_spark.config import Settings
from hcf_spark.names import has_name, normalize_name


@dataclass(frozen=True)
class ReadRequest:
    settings: Settings
    expected_columns: tuple[str, ...] = ()  # they identify the header, and select the columns to read
    role: str = "ratings"  # or "items", or "reference"
    sheet: str | None = None
    source_name: str = "the table"  # for messages

    @cached_property
    def expected_keys(self) -> set[str]:
        return set(map(normalize_name, self.expected_columns))

    @property
    def is_wide(self) -> bool:
        return self.role == "ratings" and self.settings.is_wide

    def is_needed(self, name: str) -> bool:
        """Return whether the values of column `name` are read: it, or a field in it, is expected."""
        if self.is_wide or self.role == "reference" or not self.expected_columns:
            return True
        return any(f"{key}.".startswith(f"{normalize_name(name)}.") for key in self.expected_keys)

    def find_needed_indices(self, names: Sequence[str]) -> list[int]:
        return [index for index, name in enumerate(names) if self.is_needed(name)]

    def is_id(self, name: str) -> bool:
        settings = self.settings
        id_columns = (settings.evaluator_col, settings.item_col, settings.cluster, settings.group_by)
        return has_name(filter(None, id_columns), name)
