"""Whether two runs measure the same thing, and how many ratings they share."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from hcf_spark.estimand import build_estimand, get_setting, list_names
from hcf_spark.stats.sketch import estimate_shared_counts
from hcf_spark.summary import Run, Summary, Zero

if TYPE_CHECKING:
    import pandas as pd

_EQUIVALENT_ZEROS: dict[Zero, str] = {"majority": "peers", "average": "peers", "undecided": "peers"}
_MAX_SCALE_RATIO = 1.5  # times as wide; 1-10 is twice 1-5


def get_trait_columns(run: Run) -> list[str]:
    return list_names(get_setting(run.settings, "treatment_col"))


def fill_trait_name(rows: "pd.DataFrame", run: Run) -> "pd.DataFrame":
    """Fill the column `trait`, which is null in the single-trait runs of the first release."""
    return rows.assign(trait=rows.trait.where(rows.trait.notna(), get_trait_columns(run)[0]))


def get_zero(summary: Summary, trait: str, market: float | None = None) -> Zero:
    """Return the kind of zero that applies to `trait` in `market`."""
    own = summary.traits.get(trait, summary)
    return own.markets[int(market) - 1].zero if market and market <= len(own.markets) else own.zero


def find_incompatibility(earlier: Run, later: Run) -> str | None:
    """Return why `theta` is not comparable between the runs, or None."""
    estimands = [build_estimand(run.settings) for run in (earlier, later)]
    traits = [estimand.pop("treatment_col") for estimand in estimands]
    if not (common := sorted(traits[0].keys() & traits[1].keys())):
        return "one audits {} and the other {}".format(*(", ".join(names) for names in traits))
    if redefined := [trait for trait in common if traits[0][trait] != traits[1][trait]]:
        return f"`define` gives the trait {redefined[0]!r} another meaning"
    differing = [name for name, value in estimands[0].items() if value != estimands[1][name]]
    for name in sorted(
        differing, key=lambda name: name == "define"
    ):  # another column implies another `define`
        one, other = (get_setting(run.settings, name) for run in (earlier, later))
        if one == other:
            return f"`define` gives `{name}` another meaning"
        return f"`{name}` is {one!r} in one and {other!r} in the other"
    before, after = earlier.summary, later.summary
    if before.reading.baseline != after.reading.baseline:
        return f"the baseline level is {before.reading.baseline!r} in one and {after.reading.baseline!r} in the other"
    if _has_different_scale(before, after):
        spreads = (each.variables["rating"] for each in (before, after))
        return "the ratings run from {} in one and from {} in the other".format(
            *(f"{spread.min:g} to {spread.max:g}" for spread in spreads)
        )
    for trait in common:
        zeros = get_zero(before, trait), get_zero(after, trait)
        if len({_EQUIVALENT_ZEROS.get(zero, zero) for zero in zeros}) > 1:
            return "zero is `{}` in one and `{}` in the other".format(*zeros)
    return None


def count_shared_ratings(summaries: Sequence[Summary]) -> np.ndarray:
    """Estimate how many ratings each run shares with each earlier one; NaN without a `rating_sketch`."""
    return estimate_shared_counts(
        [summary.rating_sketch for summary in summaries],
        np.array([summary.rows_used for summary in summaries]),
    )


def has_same_ratings(one: Summary, other: Summary) -> bool:
    if one.rows_used != other.rows_used or len({one.rating_sketch, other.rating_sketch} - {None}) > 1:
        return False
    first, second = one.variables["rating"], other.variables["rating"]
    return abs(first.mean - second.mean) <= 1e-7 * first.sd


def _has_different_scale(one: Summary, other: Summary) -> bool:
    first, second = one.variables["rating"], other.variables["rating"]
    if first.min != second.min and first.max - first.min == second.max - second.min:  # 0-4 and 1-5
        return True
    if one.diagnostics.log_scale or other.diagnostics.log_scale:  # one large value moves the spread
        sizes = [(first.median, second.median)]
    else:
        sizes = [(first.sd, second.sd), (first.max - first.min, second.max - second.min)]
    return all(max(pair) > _MAX_SCALE_RATIO * min(pair) for pair in sizes)
