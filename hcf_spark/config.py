"""The settings: one name, default and description each, for YAML, the command line and Python."""

import re
from collections.abc import Mapping
from contextlib import suppress
from difflib import get_close_matches
from math import inf
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

import yaml
from pydantic import (
    AliasChoices,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    ValidationError,
    model_validator,
)

from hcf_spark.errors import SettingsError

MAX_RANK = 256
MAX_FOLDS = 20
MAX_TRAITS = 30
RUN_ID_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,99}$"


def _split_commas(value: Any) -> Any:
    return [part.strip() for part in value.split(",") if part.strip()] if isinstance(value, str) else value


def _to_text(value: Any) -> Any:
    # YAML and Python callers give numbers, booleans, dates and paths where text is meant.
    return value if value is None or isinstance(value, list | tuple | dict) else str(value)


def _to_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [] if value is None else [value]


def _unwrap_single(value: Any) -> Any:
    return value[0] if isinstance(value, list | tuple) and len(value) == 1 else value


def _parse_definitions(value: Any) -> Any:
    texts = [f"{name}={sql}" for name, sql in value.items()] if isinstance(value, dict) else _to_list(value)
    if not all(re.fullmatch(r"\s*[^=\s][^=]*=\s*[^=\s].*", str(text), re.DOTALL) for text in texts):
        raise ValueError("write each as NAME=SQL, such as `home=judge_country = skater_country`")
    return texts


def _parse_rating_labels(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(label): number for label, number in value.items()}
    if not isinstance(value, str):
        return value
    # A comma ends an entry only after its number, so a label may contain commas and equals signs.
    entries = re.findall(r"\s*(.+?)\s*=\s*([-+]?[\d.]+)\s*(?:,|$)|(.+)", value)
    if any(unparsed for *_, unparsed in entries):
        raise ValueError("write each entry as LABEL=NUMBER, such as `Agree=4,Disagree=2`")
    return {label: number for label, number, _ in entries}


def _parse_scale(value: Any) -> str:
    if value in ("auto", "any"):
        return value
    bounds = value if isinstance(value, list | tuple) else re.split(r",|\.\.", str(value))
    with suppress(ValueError, TypeError):
        low, high = map(float, bounds)
        if -inf < low < high < inf:
            return f"{low:.15g},{high:.15g}"
    raise ValueError("give the lowest and the highest rating, as in `0,10`, or else `auto` or `any`")


def _parse_separator(value: Any) -> Any:
    separator = {"tab": "\t", "\\t": "\t", "space": " "}.get(str(value), value)
    if isinstance(separator, str) and not re.fullmatch(r'[^"\r\n]{1,8}', separator):
        raise ValueError("give `tab`, `space`, or up to 8 characters without a quote or a line break")
    return separator


def _describe_learner(learner: Any) -> Any:
    if not hasattr(learner, "get_params"):
        return learner
    json_types = (bool, int, float, str, type(None))
    params = {
        k: v if isinstance(v, json_types) else repr(v) for k, v in learner.get_params(deep=False).items()
    }
    return {"name": type(learner).__name__, "params": params}


_T = TypeVar("_T")
# Every setting has one of these two types. Runs are comparable only if their `Estimand` settings agree.
Estimand = Annotated[_T, "estimand"]  # changes what theta means, or the hypothesis about it
Procedure = Annotated[_T, "procedure"]  # changes only how theta is read, estimated or shown

Commas = BeforeValidator(_split_commas)
Text = Annotated[str, BeforeValidator(_to_text)]
Names = Annotated[tuple[Text, ...], Commas]
Rank = Annotated[int, Field(ge=1, le=MAX_RANK)]
Penalty = Annotated[float, Field(gt=0)]
Learner = Annotated[Any, PlainSerializer(_describe_learner, when_used="json")]


def _create_column_field(name: str, default: str, description: str) -> Any:
    return Field(default, description=description, validation_alias=AliasChoices(f"{name}_col", name))


class Settings(BaseModel):
    """What to audit and how."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    evaluator_col: Estimand[Text] = _create_column_field(
        "evaluator", "evaluator", "Column that says who rated."
    )
    item_col: Estimand[Text] = _create_column_field("item", "item", "Column that says what was rated.")
    rating_col: Estimand[Text] = _create_column_field("rating", "rating", "Column with the rating, a number.")
    treatment_col: Estimand[Annotated[Text | tuple[Text, ...], BeforeValidator(_unwrap_single)]] = (
        _create_column_field(
            "treatment",
            "treated",
            "Column with the trait, in the ratings or in `items`. Repeat it, or give a list, for several traits.",
        )
    )
    each_level: Estimand[bool] = Field(
        False, description="Make each level of the trait a trait, against `control_value` or the commonest."
    )
    items: Procedure[Text | None] = Field(
        None, description="Table of items that holds the trait or other item columns."
    )
    treated_value: Estimand[Text | None] = Field(
        None, description="Trait value that means treated. Not needed for 1/0, true/false and yes/no."
    )
    control_value: Estimand[Text | None] = Field(
        None, description="Trait value that means control. Rows with any third value are set aside."
    )
    trait_level: Procedure[Literal["auto", "item", "pair"]] = Field(
        "auto", description="Whether the trait belongs to the item or to the evaluator-item pair."
    )
    randomized: Estimand[bool] = Field(
        False,
        description="The trait was assigned at random, within `strata` if given. Zero is then no bias at all.",
    )
    strata: Estimand[Text | None] = Field(
        None, description="Ratings are compared only within an evaluator and a value of this column."
    )
    weight: Estimand[Text | None] = Field(
        None, description="Column with the number of observations behind a rating, such as visits."
    )
    rating_labels: Estimand[Annotated[dict[str, float], BeforeValidator(_parse_rating_labels)]] = Field(
        {}, description="The number for each text rating, as `Agree=4,Disagree=2` or a mapping."
    )
    define: Estimand[Annotated[tuple[Text, ...], BeforeValidator(_parse_definitions)]] = Field(
        (), description="A column computed from others, as NAME=SQL. May repeat."
    )
    where: Estimand[str | None] = Field(None, description="SQL condition that a rating must meet.")
    time: Procedure[Text | None] = Field(None, description="Column that says when the rating was given.")
    since: Procedure[Text | None] = Field(
        None, description="First day, or moment, of the ratings to use. Needs `time`."
    )
    until: Procedure[Text | None] = Field(
        None, description="Last day, or moment, of the ratings to use. Needs `time`."
    )
    date_order: Procedure[Literal["auto", "dmy", "mdy", "ymd"]] = Field(
        "auto", description="Order of day, month and year in dates such as 01/02/2026."
    )
    missing_value: Procedure[Annotated[tuple[Text, ...], BeforeValidator(_to_list)]] = Field(
        (), description='A code in the rating column that means "not rated". May repeat.'
    )
    scale: Procedure[Annotated[str, BeforeValidator(_parse_scale)]] = Field(
        "auto",
        description="Lowest and highest real rating, as `0,10`; others are set aside. `any` keeps every number.",
    )

    columns: Procedure[Names] = Field((), description="Names for the columns of a file without a header.")
    items_columns: Procedure[Names] = Field(
        (), description="The same for `items`, where two files lack a header."
    )
    separator: Procedure[Annotated[str | None, BeforeValidator(_parse_separator)]] = Field(
        None, description="Text between values, `tab` or `space`. Detected from the file if not given."
    )
    quotes: Procedure[Literal["auto", "enclose", "literal"]] = Field(
        "auto", description="Whether the quotes in a text file enclose values or are ordinary characters."
    )
    sheet: Procedure[Text | None] = Field(
        None, description="Sheet of a workbook. Chosen by its columns if not given."
    )
    encoding: Procedure[str] = Field("utf-8", description="Encoding of text files.")
    decimal: Procedure[Literal["auto", ".", ","]] = Field(
        "auto", description="Decimal mark of numbers stored as text."
    )
    exact_ids: Procedure[bool] = Field(
        False, description="Take text ids as written: `7.0` is not `7`, and none is checked for damage."
    )
    wide: Procedure[bool] = Field(
        False, description="The ratings have a row per item and a column per evaluator."
    )
    wide_by: Procedure[Literal["item", "evaluator"]] = Field(
        "item", description="What a row of a wide table is. `evaluator` implies `wide`."
    )
    wide_skip: Procedure[Names] = Field((), description="Columns of a wide table that hold no ratings.")

    min_treated: Procedure[int] = Field(
        5, ge=2, description="Minimum treated ratings for an evaluator to be tested."
    )
    min_control: Procedure[int] = Field(
        5, ge=2, description="Minimum control ratings for an evaluator to be tested."
    )
    min_ratings: Procedure[int] = Field(
        20, ge=4, description="Minimum ratings in all for an evaluator to be tested."
    )
    min_item_ratings: Procedure[int] = Field(1, ge=1, description="Items with fewer ratings are set aside.")
    rescale: Estimand[bool] = Field(
        False, description="Rescale ratings to 0–1, so that theta is a share of their range."
    )

    method: Estimand[Literal["calibrated", "paper"]] = Field(
        "calibrated", description="`paper` is Algorithm 1 as published; its flags are not calibrated."
    )
    item_factors: Procedure[Literal["als", "project"]] = Field(
        "als",
        description="`als` refits MLlib per fold; `project` needs no further fit and suits large tables.",
    )
    rank: Procedure[Rank | None] = Field(
        None, description="Dimensions of taste. Chosen from the data if not given."
    )
    penalty: Procedure[Penalty | None] = Field(
        None, description="MLlib's `regParam`. The method's own if not given."
    )
    iterations: Procedure[int | None] = Field(
        None, ge=1, le=500, description="ALS iterations. The method's own if not given."
    )
    folds: Procedure[int | None] = Field(
        None,
        ge=2,
        le=MAX_FOLDS,
        description="Folds of evaluators for ALS. If not given: 5, or fewer if items have many raters; 10 for `paper`.",
    )
    seed: Procedure[int] = Field(
        0, ge=0, lt=2**31, description="Seed of the ALS starts, and of the splits of `paper`."
    )

    fdr: Procedure[float] = Field(
        0.10, gt=0, lt=1, description="False-discovery rate at which evaluators are flagged."
    )
    min_effect: Procedure[float] = Field(
        0.0, ge=0, description="Flag only bias larger than this, in rating units."
    )
    alternative: Estimand[Literal["two-sided", "less", "greater"]] = Field(
        "two-sided", description="The direction of bias that is tested, chosen before seeing the data."
    )
    margin: Procedure[float | None] = Field(
        None, gt=0, description="The bias that counts as negligible, in rating units."
    )
    reference: Procedure[Text | None] = Field(
        None, description="Table of evaluators known to be unbiased. They fix zero."
    )
    controls: Estimand[Names] = Field(
        (), description="Observed controls, numeric or categorical, in the ratings or in `items`."
    )
    cluster: Procedure[Text | None] = Field(
        None, description="Column of item owners; errors allow for a shared owner."
    )
    group_by: Procedure[Text | None] = Field(
        None, description="Column of evaluator groups, each given a pooled theta."
    )

    rank_grid: Procedure[Annotated[tuple[Rank, ...], Commas]] = Field(
        (10, 25, 50, 100, 200),
        min_length=1,
        description="`paper`: ranks to validate, unless `rank` is given.",
    )
    penalty_grid: Procedure[Annotated[tuple[Penalty, ...], Commas]] = Field(
        (0.01,), min_length=1, description="`paper`: penalties to validate, unless `penalty` is given."
    )
    rating_learner: Procedure[Learner] = Field(
        None, description="`paper`: scikit-learn regressor for the rating, as an object or `{name, params}`."
    )
    trait_learner: Procedure[Learner] = Field(
        None, description="`paper`: scikit-learn learner for the trait, as an object or `{name, params}`."
    )
    dml_folds: Procedure[int] = Field(
        5, ge=2, le=MAX_FOLDS, description="`paper`: cross-fitting folds per evaluator."
    )
    repetitions: Procedure[int] = Field(
        1, ge=1, le=100, description="`paper`: repetitions of the cross-fitting."
    )
    bootstrap: Procedure[int] = Field(
        0,
        ge=0,
        le=1000,
        description="`paper`: replications that re-estimate the embeddings, for standard errors.",
    )

    period: Procedure[Literal["week", "month", "quarter", "year"] | None] = Field(
        None, description="Also estimate each evaluator's bias in each such period. Needs `time`."
    )
    evidence: Procedure[Literal["flagged", "all", "none"]] = Field(
        "flagged", description="Whose ratings are stored in the table `evidence`."
    )

    trait_label: Procedure[Text | None] = Field(
        None,
        description='What to call treated items in the summary and the report, such as "films by women".',
    )
    item_label: Procedure[Text | None] = Field(None, description="Column with a readable name for each item.")
    engine: Procedure[Literal["auto", "spark", "driver"]] = Field(
        "auto",
        description="Where the arithmetic runs. `auto` takes the driver while the table fits in memory, or up to "
        "3 million ratings if a Spark session exists.",
    )
    parallelism: Procedure[int | None] = Field(
        None,
        ge=1,
        le=100_000,
        description="Partitions, and so tasks in each heavy stage. From the table's size if not given.",
    )
    scratch: Procedure[Text | None] = Field(
        None, description="Directory or catalog schema for temporary tables, which every executor can reach."
    )

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        roles = [self.evaluator_col, self.item_col, self.rating_col, *self.treatments]
        if len(set(roles)) < len(roles):
            raise ValueError(f"evaluator, item, rating and treatment must be different columns: {roles}")
        if not 1 <= len(self.treatments) <= MAX_TRAITS:
            raise ValueError(f"`treatment_col` must name from 1 to {MAX_TRAITS} columns")
        if self.method == "paper" and len(self.treatments) > 1:
            raise ValueError("method `paper` takes one trait: name one `treatment_col`, or change `method`")
        if self.each_level and self.treated_value is not None:
            raise ValueError("with `each_level`, every level is treated in turn: drop `treated_value`")
        for name in ("since", "until", "period"):
            if getattr(self, name) is not None and self.time is None:
                raise ValueError(
                    f"`{name}` needs `time` (--time), the column that says when a rating was given"
                )
        if self.wide_skip and not self.is_wide:
            raise ValueError("`wide_skip` is for a wide table: add `wide` (--wide), or drop it")
        if {self.rating_col, *self.treatments} & set(self.controls):
            raise ValueError("the rating and the trait cannot be controls: take them out of `controls`")
        if self.bootstrap == 1:
            raise ValueError("`bootstrap` needs at least 2 replications")
        other = "calibrated" if self.method == "paper" else "paper"
        for name in _METHOD_SPECIFIC_SETTINGS[other]:
            if getattr(self, name) != Settings.model_fields[name].default:
                raise ValueError(f"`{name}` works only with method `{other}`: drop it, or change `method`")
        return self

    @property
    def treatments(self) -> tuple[str, ...]:
        return (self.treatment_col,) if isinstance(self.treatment_col, str) else self.treatment_col

    @property
    def definitions(self) -> list[tuple[str, str]]:
        """The name and the SQL of each column in `define`."""
        parts = (text.partition("=") for text in self.define)
        return [(name.strip().strip("`"), sql.strip()) for name, _, sql in parts]

    @property
    def decimal_mark(self) -> str:
        return "," if self.decimal == "," else "."

    @property
    def is_wide(self) -> bool:
        return self.wide or self.wide_by == "evaluator"

    @property
    def fold_choices(self) -> tuple[int, ...]:
        """The numbers of folds that the table's size may call for. `paper` has one."""
        return (self.folds,) if self.folds else (10,) if self.method == "paper" else (2, 3, 5)

    @classmethod
    def parse(cls, *layers: Mapping[str, Any]) -> Self:
        """Settings from mappings, a later one overriding an earlier one."""
        aliases = {name.removesuffix("_col"): name for name in cls.model_fields}
        merged = {aliases.get(key, key): value for layer in layers for key, value in layer.items()}
        try:
            return cls.model_validate(merged)
        except ValidationError as error:
            raise SettingsError(
                "; ".join(cls._describe_problem(problem) for problem in error.errors())
            ) from None

    @classmethod
    def _describe_problem(cls, problem: Mapping[str, Any]) -> str:
        message = problem["msg"].removeprefix("Value error, ")
        if not problem["loc"]:
            return message
        name = str(problem["loc"][0])
        if problem["type"] in ("extra_forbidden", "invalid_key"):
            matches = get_close_matches(name, cls.model_fields, n=1)
            remedy = (
                f"did you mean `{matches[0]}`?"
                if matches
                else f"the settings are {', '.join(cls.model_fields)}"
            )
            return f"unknown setting `{name}`: {remedy}"
        return f"setting `{name}` is {problem['input']!r}: {message}"


ESTIMAND_SETTINGS = tuple(
    name for name, field in Settings.model_fields.items() if "procedure" not in field.metadata
)
_METHOD_SPECIFIC_SETTINGS = {
    "calibrated": (
        "item_factors",
        "reference",
        "cluster",
        "group_by",
        "each_level",
        "period",
        "randomized",
        "strata",
        "weight",
    ),
    "paper": (
        "rank_grid",
        "penalty_grid",
        "rating_learner",
        "trait_learner",
        "dml_folds",
        "repetitions",
        "bootstrap",
    ),
}


class Job(Settings):
    """Settings, and where a run reads and writes."""

    ratings: Text | None = Field(
        None, description="The ratings: a file, a directory, a Delta path or a catalog table."
    )
    output: Text | None = Field(None, description="Directory or catalog schema for the Delta tables.")
    run_id: Annotated[Text, Field(pattern=RUN_ID_PATTERN)] | None = Field(
        None, description="Name of the run. A retry under the same name replaces it."
    )

    def get_settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in Settings.model_fields}


def read_config(path: Path) -> dict[str, Any]:
    try:
        values = yaml.safe_load(path.read_bytes())
    except (OSError, yaml.YAMLError) as error:
        raise SettingsError(f"cannot read the config file {path}: {error}") from None
    if not isinstance(values, dict):
        raise SettingsError(f"the config file {path} must hold lines of the form `setting: value`")
    return values
