"""The columns of the output tables, and the words that their values use."""

from enum import StrEnum
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    import pyarrow as pa

FORMAT_VERSION = 1
# The order of every list of effects: flagged, then tested, each by strength of evidence; then the most active.
FLAGGED_FIRST = (
    "coalesce(flagged, false) DESC",
    "p_value NULLS LAST",
    "abs(theta) DESC NULLS LAST",
    "n DESC",
)


class Status(StrEnum):
    """Whether an evaluator was tested, or the first reason why not."""

    TESTED = "tested"
    NO_USABLE_RATINGS = "no_usable_ratings"
    TOO_FEW_TREATED = "too_few_treated"
    TOO_FEW_CONTROL = "too_few_control"
    TOO_FEW_RATINGS = "too_few_ratings"
    CONSTANT_RATINGS = "constant_ratings"
    DISCONNECTED = "disconnected"
    NO_OVERLAP = "no_overlap"
    REFERENCE = "reference"
    FIT_FAILED = "fit_failed"
    COPY = "copy"
    INSEPARABLE = "inseparable_traits"


class SetAside(StrEnum):
    """Why a row of the input was not used. A row counts under the first reason that applies."""

    OUTSIDE_FILTER = "outside_filter"
    MISSING_EVALUATOR = "missing_evaluator"
    MISSING_ITEM = "missing_item"
    MISSING_RATING = "missing_rating"
    MISSING_VALUE = "missing_value"
    OUTSIDE_SCALE = "outside_scale"
    MISSING_TIME = "missing_time"
    OUTSIDE_WINDOW = "outside_window"
    ITEM_NOT_LISTED = "item_not_listed"
    MISSING_TRAIT = "missing_trait"
    OTHER_TRAIT_VALUE = "other_trait_value"
    MISSING_CONTROL = "missing_control"
    MISSING_STRATUM = "missing_stratum"
    MISSING_WEIGHT = "missing_weight"
    RARE_ITEM = "rare_item"
    CONFLICTING_TRAIT = "conflicting_trait"
    REPEATED_PAIR = "repeated_pair"
    COPIED_ACCOUNT = "copied_account"


class Field(NamedTuple):
    name: str
    type: str
    meaning: str


_TEST = (
    Field("theta", "double", "The bias, in rating units. Positive: treated items are rated higher."),
    Field("se", "double", "Standard error of `theta`."),
    Field("ci_low", "double", "Lower end of the 95% interval."),
    Field("ci_high", "double", "Upper end of the 95% interval."),
    Field("p_value", "double", "Test of no bias, or of a bias within `min_effect`, against `alternative`."),
    Field("q_value", "double", "The least false-discovery rate at which this row is flagged."),
    Field("flagged", "boolean", "`q_value` is at most `fdr`, and the run could decide what zero means."),
)

_EVALUATOR = Field("evaluator", "string", "The evaluator's id, as text.")
_ITEM_LABEL = Field("item_label", "string", "The item's value of `item_label`.")
_TRAIT = Field("trait", "string", "The trait's column, or `column=level` with `each_level`.")

EFFECTS = (
    _EVALUATOR,
    Field("status", "string", "`tested`, or why not. Untested rows have null estimates."),
    Field("n", "bigint", "Ratings used."),
    Field("n_treated", "bigint", "Treated ratings among them."),
    *_TEST,
    Field("naive_theta", "double", "Mean treated rating minus mean control rating (OLS)."),
    Field("naive_se", "double", "Its robust standard error."),
    Field("naive_p_value", "double", "Its p-value."),
    Field("naive_q_value", "double", "Its q-value."),
    Field("raw_theta", "double", "The DML estimate, before the gap that peers share is taken out."),
    Field("shrunk_theta", "double", "`theta` shrunk by how common and how large bias is here. Rank by it."),
    Field("wrong_sign_probability", "double", "Probability that the bias is zero or has the other sign."),
    Field("detectable_effect", "double", "Smallest bias that this run would flag four times in five, whichever "
          "tested sign it has."),
    Field("robustness_value", "double", "Share of the residual variance of both trait and rating that a "
          "hidden confounder must explain to bring `theta` to zero."),
    Field("overlap", "double", "Share of the trait's variance that item factors and controls leave."),
    Field("group", "string", "The evaluator's value of `group_by`."),
    _TRAIT,
    Field("taste_gap", "double", "The part of the naive gap that the evaluator's own taste explains."),
    Field("mostly_taste", "boolean", "Own taste explains most of a gap that would otherwise stand out. That "
          "may be taste, or bias that follows taste."),
    Field("market", "bigint", "The market whose zero applies, from 1 as the summary lists them; 0 for a "
          "small one that it does not list."),
    Field("copy_of", "string", "With the status `copy`: the account with the same ratings that was kept."),
    Field("change_q_value", "double", "With `time`: q-value of a change in bias at an unknown date."),
    Field("changed_at", "timestamp", "Where `change_q_value` is at most `fdr`: the likeliest time of the change."),
    Field("conclusion", "string", "`flagged`; else `cleared`, if the bias is shown to be within `margin`; else "
          "`inconclusive`."),
    Field("equivalence_q_value", "double", "The least false-discovery rate at which this row is cleared. 1 if it is "
          "flagged, and null where zero is undecided."),
    Field("ratings_needed", "bigint", "For the inconclusive: further ratings for a four-in-five chance of being "
          "flagged or cleared. Null if no number would do."),
    Field("robustness_value_alpha", "double", "Like `robustness_value`, to make the estimate insignificant."),
    Field("held_out_r2", "double", "Share of the ratings' variance that item factors and controls predict."),
    Field("agreement", "double", "Correlation of the evaluator's ratings with their peers' on the same items."),
    Field("noise_sd", "double", "Residual standard deviation of the evaluator's ratings."),
    Field("severity", "double", "Mean difference from their peers on the same items. Negative: rates lower."),
    Field("ring", "string", "For near-duplicate accounts, which count about once: the id of one of them."),
    Field("rating_sketch", "string", "A MinHash sketch, from which `compare` tells what ratings two runs share."),
)  # fmt: skip

GROUP_EFFECTS = (
    Field("group", "string", "A value of `group_by`, as text."),
    Field(
        "status",
        "string",
        "`tested`; `too_few_evaluators`; or `whole_block`, with no others to compare with.",
    ),
    Field("evaluators", "bigint", "Evaluators pooled: those with a treated and a control rating."),
    Field("n", "bigint", "Their ratings."),
    Field("n_treated", "bigint", "Treated ratings among them."),
    *_TEST,
    _TRAIT,
    Field("own_se", "double", "Standard error without that of zero, which groups of one market share."),
)

EVIDENCE = (
    _EVALUATOR,
    Field("item", "string", "The item's id, as text."),
    Field("rating", "double", "The rating; the mean, if the pair was rated more than once."),
    Field("treated", "boolean", "Whether the rating is a treated one."),
    Field("expected", "double", "The rating to expect of this evaluator without bias."),
    Field("contribution", "double", "The rating's part of `theta`. An evaluator's add up to it."),
    Field("owner", "string", "The item's value of `cluster`."),
    Field("rated_at", "timestamp", "The rating's value of `time`."),
    _TRAIT,
    _ITEM_LABEL,
)

_IMPACT = (
    Field("n", "bigint", "Ratings used."),
    Field("n_treated", "bigint", "Treated ratings among them."),
    Field("mean_rating", "double", "Their mean."),
    Field("fair_mean", "double", "Their mean with the raters' estimated bias taken out. Null where zero is "
          "undecided."),
    Field("shift_se", "double", "Standard error of `fair_mean` minus `mean_rating`."),
    Field("rank", "bigint", "Place by `mean_rating`, 1 for the highest. Ties share the better place."),
    Field("fair_rank", "bigint", "Place by `fair_mean`."),
    _TRAIT,
)  # fmt: skip
IMPACT = (Field("item", "string", "The item's id, as text."), *_IMPACT, _ITEM_LABEL)
OWNER_IMPACT = (Field("owner", "string", "A value of `cluster`, as text."), *_IMPACT)

PERIOD_EFFECTS = (
    _EVALUATOR,
    Field("period", "date", "The first day of the week (a Monday), month, quarter or year, in UTC."),
    Field("n", "bigint", "The tested evaluator's ratings in the period."),
    Field("n_treated", "bigint", "Treated ratings among them."),
    Field("theta", "double", "The bias in the period. Null without both a treated and a control rating."),
    Field("se", "double", "Its standard error."),
    _TRAIT,
)


RESULTS = {
    "effects": EFFECTS,
    "group_effects": GROUP_EFFECTS,
    "evidence": EVIDENCE,
    "impact": IMPACT,
    "owner_impact": OWNER_IMPACT,
    "period_effects": PERIOD_EFFECTS,
}


def to_ddl(fields: tuple[Field, ...]) -> str:
    return ", ".join(f"`{field.name}` {field.type}" for field in fields)


def build_arrow_schema(fields: tuple[Field, ...]) -> "pa.Schema":
    import pyarrow as pa  # not at module level, so that `--help` stays fast

    types = {
        "bigint": pa.int64(),
        "int": pa.int32(),
        "timestamp": pa.timestamp("us", "UTC"),
        "date": pa.date32(),
    }
    return pa.schema((field.name, types.get(field.type) or pa.type_for_alias(field.type)) for field in fields)
