"""Sections of paragraphs and tables, and their rendering as terminal text and as HTML."""

import re
import textwrap
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from html import escape
from itertools import zip_longest

WIDTH = 100
_GAP = "  "
_BACKTICK = "\0"  # placeholder for a backtick in users' text, which is not markup
_NOTEBOOK_STYLE = (
    ".hcf-spark{max-width:52em}.hcf-spark td,.hcf-spark th{text-align:left!important;vertical-align:top}"
    ".hcf-spark .num{text-align:right!important}"
    ".hcf-spark .warning{border-left:4px solid #b45309;padding-left:.7em;font-weight:bold}"
)


@dataclass(frozen=True)
class Table:
    """`label_count` text columns, then numeric columns. With `prose`, the last column holds sentences."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    prose: bool = False
    label_count: int = 1

    def is_numeric(self, column: int) -> bool:
        return self.label_count <= column < len(self.header) - self.prose


@dataclass(frozen=True)
class Section:
    """Plain text, in which `backticks` mark a setting or column. Empty paragraphs and sections are skipped."""

    title: str
    paragraphs: Sequence[str] = ()
    table: Table | None = None
    warning: str | None = None
    render_figure: Callable[[], str] = str  # returns trusted markup; not called for a terminal
    wide: bool = False  # spans both columns of a page
    figure_replaces_table: bool = False

    def __bool__(self) -> bool:
        return bool(any(self.paragraphs) or self.warning or (self.table and self.table.rows))


def escape_control_characters(text: str) -> str:
    """Escape users' text for a paragraph or cell, so that it is neither markup nor a terminal control sequence."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text).replace("`", _BACKTICK)


def strip_markup(text: str) -> str:
    return text.replace("`", "").replace(_BACKTICK, "`")


def join_sentences(*parts: str) -> str:
    return " ".join(filter(None, parts))


def render_terminal_text(sections: Iterable[Section]) -> str:
    return "\n\n".join(map(_render_section_text, filter(None, sections))).replace(_BACKTICK, "`")


def render_notebook_html(sections: Iterable[Section]) -> str:
    body = (f"<h4>{render_inline_html(s.title)}</h4>{render_section_html(s)}" for s in sections if s)
    return f'<div class="hcf-spark"><style>{_NOTEBOOK_STYLE}</style>{"".join(body)}</div>'


def render_section_html(section: Section) -> str:
    """Return everything below the title as escaped HTML."""
    html = f'<p class="warning">{render_inline_html(section.warning)}</p>' if section.warning else ""
    html += "".join(f"<p>{render_inline_html(text)}</p>" for text in section.paragraphs if text)
    figure = section.render_figure()
    if section.table and section.table.rows and not (figure and section.figure_replaces_table):
        html += _render_table_html(section.table)
    return html + figure


def render_inline_html(text: str) -> str:
    return re.sub(r"`([^`]+)`", r"<code>\1</code>", escape(text)).replace(_BACKTICK, "`")


def _render_table_html(table: Table) -> str:
    classes = ["num" if table.is_numeric(column) else "text" for column in range(len(table.header))]

    def render_row(cells: Sequence[str], tag: str) -> str:
        template = f'<{tag} class="{{}}">{{}}</{tag}>'
        return f"<tr>{''.join(map(template.format, classes, map(render_inline_html, cells)))}</tr>"

    body = "".join(render_row(cells, "td") for cells in table.rows)
    return (
        f'<div class="scroll"><table class="{"prose" if table.prose else "figures"}">'
        f"<thead>{render_row(table.header, 'th')}</thead><tbody>{body}</tbody></table></div>"
    )


def _render_section_text(section: Section) -> str:
    paragraphs = [f"WARNING: {section.warning}" if section.warning else "", *section.paragraphs]
    lines = [line for text in paragraphs for line in _wrap_text(text, WIDTH - len(_GAP))]
    if section.table and section.table.rows:
        lines += _render_table_lines(section.table)
    return "\n".join([section.title, *(_GAP + line for line in lines)])


def _render_table_lines(table: Table) -> list[str]:
    rows = [[cell.replace("`", "") for cell in row[:-1]] + [row[-1]] for row in (table.header, *table.rows)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    if table.prose:
        widths[-1] = WIDTH - sum(widths[:-1]) - len(_GAP) * len(widths)
    aligns = [">" if table.is_numeric(column) else "<" for column in range(len(widths))]
    return [
        _GAP.join(f"{c:{a}{w}}" for c, a, w in zip(cells, aligns, widths, strict=True)).rstrip()
        for row in rows
        for cells in zip_longest(*map(_wrap_text, row, widths), fillvalue="")
    ]


def _wrap_text(text: str, width: int) -> list[str]:
    return textwrap.wrap(text, max(width, 1), break_on_hyphens=False)
