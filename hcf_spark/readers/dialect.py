"""The separator and quoting of delimited text, and their detection."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from statistics import median_low

import pyarrow.compute as pc

from hcf_spark.names import SPACES
from hcf_spark.readers.header import SAMPLE_ROW_COUNT, count_expected_names
from hcf_spark.readers.request import ReadRequest
from hcf_spark.readers.streams import MAX_LINE_LENGTH

_SEPARATORS = (",", ";", "\t", "|", "::", " ")
_DOUBLED_QUOTES, _ESCAPED_QUOTES = r'"(?:[^"]|"")*"', r'"(?:[^"\\]|\\[\s\S])*"'


@dataclass(frozen=True)
class Dialect:
    separator: str
    has_quoting: bool

    @property
    def delimiter(self) -> str:
        """The single byte that replaces `separator` for the parser."""
        return self.separator if len(self.separator.encode()) == 1 and self.separator != " " else "\x1f"

    def replace_separators(self, lines: str) -> str:
        if self.separator == " ":
            lines = re.sub(r" ?\n ?", "\n", re.sub(r"[ \t]{2,}|\t", " ", lines)).strip(" ")
        return lines.replace(self.separator, self.delimiter)

    def split_records(self, lines: str) -> tuple[str, str]:
        """Split `lines` after the last record whose quotes are valid, and rewrite `\\"` as `""` up to there.

        Arrow's parser accepts an unclosed quote, and would merge the rows after it into one value.
        """
        if not self.has_quoting or '"' not in lines:
            return lines, ""
        delimiter, remainders = rf"\x{ord(self.delimiter):02x}", {}
        for quoted in (_DOUBLED_QUOTES, _ESCAPED_QUOTES)[: 1 + ('\\"' in lines)]:
            field = rf' *(?:{quoted} *|[^" \n{delimiter}][^\n{delimiter}]*)?'
            records = rf"\A(?:{field}(?:{delimiter}{field})*\n)+"
            remainders[quoted] = pc.replace_substring_regex(lines, records, "").as_py()
        quoted = min(remainders, key=lambda pattern: len(remainders[pattern]))
        lines = lines.removesuffix(remainders[quoted])
        if quoted == _ESCAPED_QUOTES:
            lines = re.sub(rf"(?<![^ \n{delimiter}]){quoted}", _rewrite_escapes, lines)
        return lines, remainders[quoted]

    def parse_rows(self, records: str) -> Iterator[tuple[int, list[str]]]:
        """Yield each row's values, with the count of lines up to its end."""
        csv.field_size_limit(max(csv.field_size_limit(), len(records), MAX_LINE_LENGTH))
        lines, quote = io.StringIO(records), '"' if self.has_quoting else None
        reader = csv.reader(lines, delimiter=self.delimiter, quotechar=quote, skipinitialspace=True)
        return ((reader.line_num, row) for row in reader)

    def sample_rows(self, lines: str) -> dict[int, list[str]]:
        """Return the first non-empty rows, keyed by the number of their last line."""
        sample = "".join(islice(io.StringIO(lines), 10 * SAMPLE_ROW_COUNT))
        rows = (
            (line_number, [cell.replace(self.delimiter, self.separator).strip(SPACES) for cell in row])
            for line_number, row in self.parse_rows(
                "".join(self.split_records(self.replace_separators(sample)))
            )
        )
        return dict(islice((entry for entry in rows if any(entry[1])), SAMPLE_ROW_COUNT))


def _rewrite_escapes(field: re.Match[str]) -> str:
    return "\\".join(part.replace('\\"', '""') for part in field[0].split("\\\\"))


def detect_dialect(lines: str, request: ReadRequest) -> Dialect:
    """Return the dialect that yields the most expected names, then the given one, then one with even rows."""

    def score_dialect(dialect: Dialect) -> tuple[float, bool, bool, bool]:
        if not (rows := list(dialect.sample_rows(lines).values())):
            return float("inf"), True, True, True  # the text is only separators, so the table is empty
        name_count, widths = max(count_expected_names(row, request) for row in rows), list(map(len, rows))
        has_columns, is_given = median_low(widths) > 1, dialect.separator == request.settings.separator
        is_even = has_columns and widths.count(median_low(widths)) >= 0.9 * len(rows)
        if dialect.separator == " " and not is_given:  # any sentence has spaces, and may contain a name
            return name_count if name_count > 1 else 0, False, is_even, False
        return name_count, has_columns and is_given, is_even, has_columns

    separators = filter(None, (request.settings.separator, *_SEPARATORS))
    has_quoting = request.settings.quotes != "literal"
    return max((Dialect(separator, has_quoting) for separator in separators), key=score_dialect)
