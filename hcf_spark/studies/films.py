"""The paper's film-critic study: do critics rate films directed by women differently?"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from hcf_spark.audit import Audit
from hcf_spark.config import Settings
from hcf_spark.engine.batches import ArrowBatches, Batches
from hcf_spark.errors import InputError, PlatformError
from hcf_spark.estimator import EvaluatorBias
from hcf_spark.inputs import Inputs
from hcf_spark.names import BLANKS, SPACES
from hcf_spark.preprocessing.columns import Role, get_roles, select_columns
from hcf_spark.preprocessing.wide import unpivot_ratings
from hcf_spark.readers.read import TableLike, read_table, requires_spark
from hcf_spark.readers.request import ReadRequest
from hcf_spark.report.text.findings import build_estimates_section
from hcf_spark.report.text.inputs import build_variables_section
from hcf_spark.report.text.layout import Section, Table, render_terminal_text
from hcf_spark.summary import Spread
from hcf_spark.system.spark_status import require_spark

PAPER_YEARS = (1990, 2021)

_FIGURES = {2: "densities", 3: "naive_vs_adjusted", 4: "intervals"}
_NAME_SEPARATOR = r"[;|/&]|\band\b|,(?!\s*(?:Jr|Sr|II|III|IV)\b)"


class Verdict(StrEnum):
    """How a film is used, or why it is not."""

    WOMAN = "directed by a woman"
    MAN = "directed by a man"
    OUTSIDE_YEARS = "dropped: year missing or outside the range"
    NO_DIRECTOR = "dropped: no director"
    SEVERAL_DIRECTORS = "dropped: several directors"
    UNKNOWN_NAME = "dropped: unknown first name"
    AMBIGUOUS_NAME = "dropped: ambiguous first name"


_VERDICT_BY_GENDER = {
    "female": Verdict.WOMAN,
    "mostly_female": Verdict.WOMAN,
    "male": Verdict.MAN,
    "mostly_male": Verdict.MAN,
    "andy": Verdict.AMBIGUOUS_NAME,
    "unknown": Verdict.UNKNOWN_NAME,
}


@dataclass(frozen=True)
class FilmStudy:
    audit: Audit
    films: pd.DataFrame  # every film's `verdict`, by its id
    years: Spread | None  # of the films used

    def tables(self) -> str:
        """Return the counts of films by verdict, and the paper's Tables 1 and 2, as text."""
        summary, counts = self.audit.summary, self.films.verdict.value_counts()
        verdicts = Table(["", "Films"], [[kind.capitalize(), f"{counts.get(kind, 0):,}"] for kind in Verdict])
        variables = ({"year": self.years} if self.years else {}) | summary.variables
        sample = build_variables_section(replace(summary, variables=variables))
        return render_terminal_text(
            [
                Section("The film table", table=verdicts),
                replace(sample, title="Table 1: the sample"),
                replace(build_estimates_section(summary), title="Table 2: the critics' estimates"),
            ]
        )

    def figures(self) -> dict[int, Figure]:
        """Return the paper's Figures 2 to 4, by number."""
        return {number: self.audit.figure(name) for number, name in _FIGURES.items()}


def study_films(
    reviews: TableLike,
    films: TableLike,
    config: Mapping[str, Any],
    director_col: str = "director",
    year_col: str = "year",
    years: tuple[int, int] | None = PAPER_YEARS,
) -> FilmStudy:
    """Audit `reviews` with the settings in `config`. With `years=None`, `films` needs no year."""
    settings = Settings.parse(config)
    roles = {"film": Role(settings.item_col, "item_col"), "director": Role(director_col, "director_col")}
    roles |= {"year": Role(year_col, "year_col")} if years else {}
    classified = classify_films(_read_films(films, roles, settings), years)
    included = classified[classified.verdict.isin([Verdict.WOMAN, Verdict.MAN])]
    if included.verdict.nunique() < 2:
        counts = ", ".join(f"{count:,} {kind}" for kind, count in classified.verdict.value_counts().items())
        raise InputError(f"the study needs films by women and by men: check the film table ({counts})")
    traits = (included.verdict == Verdict.WOMAN).rename(settings.treatments[0]).rename_axis(settings.item_col)
    audit = EvaluatorBias(**dict(settings)).fit(reviews, items=traits.reset_index())
    return FilmStudy(audit, classified, _summarize_years(included.year, reviews, settings) if years else None)


def classify_films(films: pd.DataFrame, years: tuple[int, int] | None = PAPER_YEARS) -> pd.DataFrame:
    """Return a verdict per film from the columns `film`, `director` and `year`. Co-directors may share a row."""
    names = films.assign(director=films.director.fillna("").str.split(_NAME_SEPARATOR, regex=True))
    names = names.explode("director").assign(director=lambda rows: rows.director.str.strip())
    by_film = names.assign(director=names.director.mask(names.director == "")).groupby("film")
    classified, directors = by_film.first(), by_film.director.nunique()
    first_names = classified.director.fillna("?").str.split().str[0]
    verdict = first_names.map(_create_detector().get_gender).map(_VERDICT_BY_GENDER)
    verdict[directors == 0] = Verdict.NO_DIRECTOR
    verdict[directors > 1] = Verdict.SEVERAL_DIRECTORS
    if years:
        classified["year"] = pd.to_numeric(classified.year, errors="coerce")
        verdict[~classified.year.between(*years)] = Verdict.OUTSIDE_YEARS
    return classified.assign(verdict=verdict)


def _create_detector() -> Any:
    try:
        from gender_guesser.detector import Detector
    except ImportError:
        raise PlatformError(
            'the film study needs gender-guesser, which is GPL: install the extra `gender`, as ".[gender]"'
        ) from None
    return Detector(case_sensitive=False)


def _read_films(films: TableLike, roles: dict[str, Role], settings: Settings) -> pd.DataFrame:
    request = ReadRequest(settings, tuple(role.name for role in roles.values()), "items")
    rows = _query_table(
        films, request, lambda table: select_columns(table, roles, settings, "the film table")
    )
    director = rows.director.astype(object).str.strip(SPACES)
    return rows.assign(director=director.mask(director.str.lower().isin(BLANKS)))


def _summarize_years(years: pd.Series, reviews: TableLike, settings: Settings) -> Spread:
    """Summarize `years` over the films that have at least `min_item_ratings` critics."""

    def count_critics(table: Batches) -> Batches:
        roles = {name: get_roles(settings)[name] for name in ("item", "evaluator")}
        table = unpivot_ratings(table, settings) if settings.is_wide else table
        pairs = select_columns(table, roles, settings, "the ratings")
        return pairs.aggregate("item", {"critics": ("evaluator", "count_distinct")})

    request = Inputs({"ratings": reviews}, settings).build_request("ratings")
    counts = _query_table(reviews, request, count_critics)
    years = years[years.index.isin(counts["item"][counts.critics >= settings.min_item_ratings])]
    return Spread(len(years), *map(float, years.agg(["mean", "std", "min", "median", "max"])))


def _query_table(source: TableLike, request: ReadRequest, query: Callable[[Any], Any]) -> pd.DataFrame:
    """Read `source`, with Spark only if it needs it, and collect `query`, which has a row per film."""
    if not (requires_spark(source) or request.settings.engine == "spark"):
        return query(ArrowBatches(read_table(source, request)[0])).table.to_pandas()
    require_spark(f"reading the {request.role} needs Spark")
    from hcf_spark.spark.batches import SparkBatches
    from hcf_spark.spark.readers.read import read_table as read_spark_table
    from hcf_spark.spark.session import get_session
    from hcf_spark.spark.workspace import Workspace

    spark = getattr(source, "sparkSession", None) or get_session()
    with Workspace(spark, request.settings.scratch) as workspace:
        return query(
            SparkBatches(read_spark_table(source, request, workspace)[0], workspace)
        ).frame.toPandas()
