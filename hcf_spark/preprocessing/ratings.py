"""The rating column: which of its values are ratings."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hcf_spark.config import Settings
from hcf_spark.errors import SettingsError
from hcf_spark.names import NON_ANSWER, NUMBER, SPACES, format_setting_name, format_values
from hcf_spark.preprocessing import numbers
from hcf_spark.preprocessing.counts import count_cells, format_counts, get_counts
from hcf_spark.preprocessing.levels import normalize_level, normalize_levels
from hcf_spark.preprocessing.scale import build_outside_mask, get_explicit_scale
from hcf_spark.preprocessing.statistics import Statistics, get_group
from hcf_spark.preprocessing.text import encode_distinct, format_labels, match_any, match_pattern, set_null
from hcf_spark.schema import SetAside


class RatingColumn:
    """The parsed ratings of one batch."""

    def __init__(self, values: pa.Array, settings: Settings) -> None:
        codes = [code.strip(SPACES).lower() for code in settings.missing_value]
        self._is_text = bool(settings.rating_labels) or not numbers.has_number_type(values)
        if self._is_text:
            distinct, self._indices = encode_distinct(values)
            self._text = format_labels(distinct, settings.rating_labels)
            labelled = _look_up_labels(self._text, settings)
            self._is_labelled = ~np.isnan(labelled)
            unlabelled = set_null(self._text, self._is_labelled)
            bare, self._units, self._labels = numbers.split_units(unlabelled, settings.decimal)
            self._numbers, self._formats = numbers.parse_numbers(bare, settings.decimal)
            self.values = np.where(self._is_labelled, labelled, self._numbers)[self._indices]
            matches = (match_any(pc.utf8_lower(text), codes) for text in (self._text, self._labels))
            is_code = np.logical_or(*matches)[self._indices]
            is_invalid = (self._formats == numbers.NumberFormat.TEXT)[self._indices]  # a problem, not a blank
        else:
            self.values = numbers.to_finite_floats(values)
            is_code, is_invalid = np.zeros((2, len(values)), bool)
        numeric_codes = [float(code.replace(",", ".")) for code in codes if NUMBER.fullmatch(code)]
        is_code |= np.isin(self.values, numeric_codes)
        is_blank = np.isnan(self.values) & ~is_code & ~is_invalid
        self.conditions = {SetAside.MISSING_RATING: is_blank, SetAside.MISSING_VALUE: is_code}
        if scale := get_explicit_scale(settings):
            self.conditions[SetAside.OUTSIDE_SCALE] = build_outside_mask(self.values, scale)

    def summarize_rows(self, mask: np.ndarray) -> Statistics:
        """Record the formats, the words and the first two units of the rows that `mask` selects."""
        if not self._is_text:
            return Statistics()
        row_counts = np.bincount(self._indices[mask], minlength=len(self._text))
        statistics = numbers.summarize_formats("rating", self._text, self._formats, row_counts)
        for kind, is_kind in {
            "text": self._formats == numbers.NumberFormat.TEXT,
            "label": self._is_labelled | match_pattern(self._labels, "."),
            "non_answer": match_pattern(self._labels, NON_ANSWER),
        }.items():
            statistics += count_cells(("rating", kind), self._text, row_counts * is_kind)
        is_number = (row_counts > 0) & ~np.isnan(self._numbers)
        text, units = self._text.filter(is_number), self._units.filter(is_number)
        for unit in units.unique().sort()[:2]:
            example = pc.min(text.filter(pc.equal(units, unit)))
            statistics.minima["rating", "unit", unit.as_py()] = example.as_py()
        return statistics


def normalize_rating_labels(settings: Settings) -> dict[str | None, float]:
    """Return `rating_labels`, keyed as trait values are compared."""
    values: dict[str | None, float] = {}
    for label, value in settings.rating_labels.items():
        if values.setdefault(normalize_level(label), value) != value:
            setting = format_setting_name("rating_labels")
            raise SettingsError(f"{setting} gives two numbers to spellings of {label!r}: keep one")
    return values


def _look_up_labels(text: pa.Array, settings: Settings) -> np.ndarray:
    """Return the number that `rating_labels` gives each text, or NaN."""
    if not (values := normalize_rating_labels(settings)):
        return np.full(len(text), np.nan)
    indices = pc.index_in(normalize_levels(text), pa.array(list(values)))
    return numbers.to_finite_floats(pa.array(values.values()).take(indices))


def find_rating_problems(statistics: Statistics, settings: Settings) -> Iterator[str]:
    """Yield a message for text that is not a number, for non-answers, and for numbers on different scales."""
    description = "a column of ratings" if settings.is_wide else f"the rating column {settings.rating_col!r}"
    missing_value, define = map(format_setting_name, ("missing_value", "define"))
    texts = get_counts(statistics, "rating", "text")
    if nested := next((text for text in texts if text[0] + text[-1] in ("[]", "{}")), None):
        yield (
            f"{description} holds JSON or lists, such as {format_counts({nested: texts[nested]})}. Extract one "
            f"number with {define}, or make a row of each answer: see 'Tool exports' in docs/input.md"
        )
    elif texts:
        other_column = format_setting_name("wide_skip" if settings.is_wide else "rating_col")
        yield (
            f"{description} holds text that is not a number: {format_counts(texts)}. Give each label its number "
            f'in {format_setting_name("rating_labels")}, as in "Agree=4,Disagree=2", or name it in {missing_value} '
            f'if it means "not rated". If the column holds no ratings, set {other_column}'
        )
    if settings.scale == "auto" and (non_answers := get_counts(statistics, "rating", "non_answer")):
        yield (
            f'{description} holds {format_counts(non_answers)}, which may mean "not rated". If so, name the number '
            f"in {missing_value}. If it is a rating, set {format_setting_name('scale')} to any"
        )
    yield from numbers.find_mark_problems(numbers.get_format_examples(statistics, "rating"), description)
    unit_examples = list(get_group(statistics.minima, "rating", "unit").values())
    if len(unit_examples) > 1:
        yield (
            f"{description} mixes scales: {format_values(unit_examples[:2])}. "
            f"Put them on one scale, in the table or with {define}"
        )
