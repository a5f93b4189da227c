"""Command-line options made from the settings model, so that each is named and described once."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

import typer
from pydantic.fields import FieldInfo

from hcf_spark.config import Job, read_config
from hcf_spark.errors import SettingsError

ONLY_IN_YAML = ("rating_learner", "trait_learner")
_REPEATED = ("treatment_col", "define", "missing_value")
_METAVARS = {"time": "COL", "since": "DATE", "until": "DATE", "define": "NAME=SQL", "columns": "A,B,C"}
_METAVARS |= {"rating_labels": "LABEL=NUMBER,...", "trait_label": "TEXT"}
_METAVARS |= dict.fromkeys(("strata", "weight", "item_label", "cluster", "group_by"), "COL")
_CONFIG = Annotated[Path | None, typer.Option(help="YAML file of settings. The command line overrides it.")]


def with_job(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command, whose first parameter is a `Job`, the argument RATINGS and an option per setting."""
    names = [name for name in Job.model_fields if name not in ONLY_IN_YAML]

    @wraps(command)
    def parse_and_run(config: Path | None, **values: Any) -> None:
        given = {name: value for name in names if (value := values.pop(name)) not in (None, [])}
        job = Job.parse(read_config(config) if config else {}, given)
        if job.ratings is None:
            raise SettingsError("no ratings were named: give RATINGS, or `ratings` in the config file")
        command(job, **values)

    own_parameters = list(inspect.signature(command).parameters.values())[1:]
    added = {"config": _CONFIG, **{name: _build_annotation(name, Job.model_fields[name]) for name in names}}
    parameters = [
        *(
            inspect.Parameter(n, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=a)
            for n, a in added.items()
        ),
        *(parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY) for parameter in own_parameters),
    ]
    parse_and_run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    parse_and_run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return parse_and_run


def get_option_names(name: str) -> list[str]:
    """Return a setting's options: `item_col` is `--item`, and `--item-col` too."""
    return [
        "--" + spelling.replace("_", "-") for spelling in dict.fromkeys([name.removesuffix("_col"), name])
    ]


def format_default(field: FieldInfo) -> str:
    if isinstance(field.default, tuple | dict):
        return ",".join(map(str, field.default))
    return "" if field.default is None else str(field.default)


def get_choices(field: FieldInfo) -> tuple[str, ...]:
    types = (field.annotation, *get_args(field.annotation))  # the second for `Literal[...] | None`
    return next((get_args(kind) for kind in types if get_origin(kind) is Literal), ())


def _build_annotation(name: str, field: FieldInfo) -> Any:
    """Options arrive as text and unset, so that the model alone checks them and fills in defaults."""
    if name == "ratings":
        return Annotated[str | None, typer.Argument(help=field.description, show_default=False)]
    display: dict[str, Any] = {"help": field.description, "show_default": format_default(field) or False}
    if field.annotation is bool:
        return Annotated[bool | None, typer.Option(**display)]
    metavar = "|".join(get_choices(field)) or _METAVARS.get(name, "COL" if name.endswith("_col") else "VALUE")
    option = typer.Option(*get_option_names(name), metavar=metavar, **display)
    return Annotated[list[str] | None, option] if name in _REPEATED else Annotated[str | None, option]
