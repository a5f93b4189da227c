"""Write the two pages that come from the code: `make docs`."""

from pathlib import Path

from hcf_spark.cli.options import ONLY_IN_YAML, format_default, get_choices, get_option_names
from hcf_spark.config import MAX_FOLDS, MAX_RANK, Job
from hcf_spark.dataset.build import MAX_RATINGS_PER_EVALUATOR
from hcf_spark.storage.store import TABLES

NOTICE = "<!-- Written by `make docs`. Edit the source, not this page. -->"


def format_table(header, rows):
    return "\n".join("| " + " | ".join(row) + " |" for row in (header, ["---"] * len(header), *rows))


def build_setting_row(name, field):
    option = "RATINGS" if name == "ratings" else get_option_names(name)[0]
    one_of = (
        f" One of {', '.join(f'`{choice}`' for choice in get_choices(field))}." if get_choices(field) else ""
    )
    default = f"`{format_default(field)}`" if format_default(field) else ""
    return f"`{name}`", "" if name in ONLY_IN_YAML else f"`{option}`", default, field.description + one_of


def render_settings_page():
    rows = [build_setting_row(name, field) for name, field in Job.model_fields.items()]
    return f"""{NOTICE}
# Settings

A setting has the same name in a YAML file (`--config`) and in `EvaluatorBias(...)`. The command line
overrides the file. In Python, `ratings` and `run_id` go to `fit`, and `output` to `write`.

{format_table(("Setting", "Option", "Default", "Meaning"), rows)}

## Limits

Beyond these, a run is refused before any heavy work: a rank of {MAX_RANK}, {MAX_FOLDS} folds, and
{MAX_RATINGS_PER_EVALUATOR:,} ratings by one evaluator.
"""


def render_columns_page():
    sections = [
        f"## `{name}`\n\n"
        + format_table(("Column", "Type", "Meaning"), [(f"`{f.name}`", f.type, f.meaning) for f in fields])
        for name, fields in TABLES.items()
    ]
    return f"{NOTICE}\n# Columns of the output tables\n\n" + "\n\n".join(sections) + "\n"


PAGES = {"settings.md": render_settings_page, "columns.md": render_columns_page}

if __name__ == "__main__":
    for name, render_page in PAGES.items():
        Path(__file__).with_name(name).write_text(render_page())
