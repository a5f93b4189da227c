"""The Jinja environment of the pages."""

from base64 import b64encode
from datetime import UTC
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hcf_spark.report import colors
from hcf_spark.report.text import layout

if TYPE_CHECKING:
    from jinja2 import Environment


def render_template(name: str, **values: Any) -> str:
    return _create_environment().get_template(name).render(values)


def render_document(name: str, *script_names: str, **values: Any) -> str:
    """Render a whole page with its scripts inlined. Its content security policy allows no other script."""
    directory = Path(__file__).with_name("templates")
    script = "".join((directory / each).read_text(encoding="utf-8") for each in script_names)
    script_hash = b64encode(sha256(script.encode()).digest()).decode()
    return render_template(name, script=script, script_hash=script_hash, **values)


@cache
def _create_environment() -> "Environment":
    from jinja2 import Environment, PackageLoader, StrictUndefined  # terminal output does not need it
    from markupsafe import Markup

    loader = PackageLoader("hcf_spark.report")
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.globals.update(colors=colors, Section=layout.Section)
    environment.filters.update(
        section_body=lambda section: Markup(layout.render_section_html(section)),
        inline_html=lambda text: Markup(layout.render_inline_html(text)),
        integer="{:,.0f}".format,
        timestamp=lambda time: f"{time.astimezone(UTC):%Y-%m-%d %H:%M} UTC",
    )
    return environment
