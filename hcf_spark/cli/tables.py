"""Short lists for the terminal."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from hcf_spark.report.text.layout import Section, Table, escape_control_characters, render_terminal_text
from hcf_spark.report.text.numbers import choose_decimals, format_number
from hcf_spark.schema import FLAGGED_FIRST

if TYPE_CHECKING:
    from hcf_spark.engine.table import ResultTable

MAX_ROWS = 30
_TOP_FLAG_COUNT = 10


def format_label(name: str, trait: str, by_trait: bool) -> str:
    return f"{name} ({trait})" if by_trait else name


def format_row_count(count: int) -> str:
    truncation = f", of which the first {MAX_ROWS} are shown; --csv writes all." if count > MAX_ROWS else ""
    return f"{count:,}{truncation}"


def print_table(title: str, header: Sequence[str], rows: Sequence[Sequence[str]], note: str = "") -> None:
    escaped = [list(map(escape_control_characters, row)) for row in rows]
    print("\n" + render_terminal_text([Section(title, [note] if note else [], Table(header, escaped))]))


def print_top_flags(effects: "ResultTable", id_column: str, flagged_count: int, by_trait: bool) -> None:
    if not flagged_count:
        return
    top = effects.select(where="flagged", order_by=[*FLAGGED_FIRST, f"`{id_column}`"], limit=_TOP_FLAG_COUNT)
    decimals = choose_decimals(*top["theta"].to_pylist())
    rows = [
        (
            format_label(row[id_column], row["trait"], by_trait),
            *(format_number(row[name], decimals, signed=True) for name in ("theta", "ci_low", "ci_high")),
            f"{row['q_value']:.2g}",
            f"{row['n']:,}",
            f"{row['n_treated']:,}",
        )
        for row in top.to_pylist()
    ]
    header = (id_column.capitalize(), "theta", "95% from", "to", "q-value", "Ratings", "Treated")
    print_table(f"Strongest flags: {len(top)} of {flagged_count:,} {id_column}s", header, rows)
