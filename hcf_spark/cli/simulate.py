"""`hcf-spark simulate`"""

import shlex
from dataclasses import fields
from enum import StrEnum
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hcf_spark.errors import SettingsError

if TYPE_CHECKING:
    from hcf_spark.simulate.world import Simulation


class Design(StrEnum):
    PAPER = "paper"
    SELECTION_1 = "selection-1"
    SELECTION_2 = "selection-2"
    SELECTION_3 = "selection-3"
    CLUSTERS = "clusters"
    MARKETPLACE = "marketplace"
    CORRESPONDENCE = "correspondence"
    PAIRED = "paired"


class Format(StrEnum):
    PARQUET = "parquet"
    CSV = "csv"


_VARIANTS: dict[Design, dict[str, Any]] = {
    Design.SELECTION_1: {"selection": 1},
    Design.SELECTION_2: {"selection": 2},
    Design.SELECTION_3: {"selection": 3},
    Design.CLUSTERS: {"separate_clusters": True, "shift": 0.0},
}


_labour_option = partial(typer.Option, rich_help_panel="The paper's designs")
_market_option = partial(typer.Option, rich_help_panel="The marketplace")


def simulate(
    design: Annotated[
        Design, typer.Argument(help="One of the paper's designs, the marketplace, or an experiment.")
    ],
    output: Annotated[str, typer.Option(help="Directory for the ratings and the truth.")],
    file_format: Annotated[Format, typer.Option("--format", help="Format of both.")] = Format.PARQUET,
    seed: Annotated[int, typer.Option(help="The same seed gives the same table.")] = 0,
    biased: Annotated[
        float | None,
        typer.Option(
            help="Share of evaluators who are biased: 1; marketplace 0.1, correspondence 0.3, paired 0.7."
        ),
    ] = None,
    evaluators: Annotated[int | None, typer.Option(help="100; marketplace 3,000, paired 30.")] = None,
    items: Annotated[int | None, typer.Option(help="10,000; marketplace 2,000, paired 300.")] = None,
    shift: Annotated[float | None, _labour_option(help="How far treated items are shifted, δ: 0.5.")] = None,
    density: Annotated[
        float | None, _labour_option(help="Share of pairs observed: 0.2, or 0.1 with selection.")
    ] = None,
    ratings: Annotated[int | None, _market_option(help="Number of ratings: 270,000.")] = None,
    effect: Annotated[
        float | None,
        typer.Option(
            help="Bias of the biased. Marketplace: -0.7 stars before rounding; "
            "correspondence: -0.8 in log odds; paired: 0.15."
        ),
    ] = None,
    activity_skew: Annotated[
        float | None, _market_option(help="Spread of log ratings per evaluator: 0.9.")
    ] = None,
    popularity_skew: Annotated[
        float | None, _market_option(help="Spread of items' log popularity: 1.")
    ] = None,
    dimensions: Annotated[int | None, _market_option(help="Dimensions of taste: 6.")] = None,
    regions: Annotated[int | None, _market_option(help="Values of the column `region`: 10.")] = None,
    region_effect: Annotated[
        float | None, _market_option(help="Further bias of everyone in region 0: 0.")
    ] = None,
) -> None:
    """Write a table of ratings with known bias, and the truth."""
    options = {name: value for name, value in locals().items() if value is not None}
    settings = {name: options[name] for name in options.keys() - {"design", "output", "file_format"}}
    from hcf_spark.studies.simulated import write_simulated

    ratings_path, truth_path = write_simulated(_build_design(design, settings), output, file_format)
    typer.echo(f"Ratings: {ratings_path}\nTruth:   {truth_path}")
    design_options = " --randomized --strata job" if design == Design.CORRESPONDENCE else ""
    typer.echo(f"Next:    hcf-spark run {shlex.quote(ratings_path)}{design_options} --output audit")


def _build_design(design: Design, settings: dict[str, Any]) -> "Simulation":
    from hcf_spark.simulate.experiments import Correspondence, Paired
    from hcf_spark.simulate.labour import Labour
    from hcf_spark.simulate.marketplace import Marketplace

    classes = {Design.MARKETPLACE: Marketplace, Design.CORRESPONDENCE: Correspondence, Design.PAIRED: Paired}
    design_class, fixed = classes.get(design, Labour), _VARIANTS.get(design, {})
    allowed = {field.name for field in fields(design_class)} - fixed.keys()
    if unsupported := sorted(settings.keys() - allowed):
        raise SettingsError(f"the design `{design}` has no --{unsupported[0].replace('_', '-')}: drop it")
    return design_class(**settings, **fixed)
