"""The records that describe a run. Their field names are stored as JSON in the `runs` and `checks` tables."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

Zero = Literal["majority", "average", "reference", "same_items", "undecided", "as_published", "randomized"]


class _Displayable:
    """Text and notebook display. `report` is a higher layer, so it is imported only on use."""

    def __str__(self: Any) -> str:
        from hcf_spark.report.text import layout, sections

        return layout.render_terminal_text(sections.build_sections(self))

    def _repr_html_(self: Any) -> str:
        from hcf_spark.report.text import layout, sections

        return layout.render_notebook_html(sections.build_sections(self))


@dataclass(frozen=True)
class Interval:
    """An estimate with its 95% interval."""

    estimate: float
    low: float
    high: float


@dataclass(frozen=True)
class Bloc:
    """A mixture component: a share of the evaluators with a common `theta`."""

    share: float
    theta: float


@dataclass(frozen=True)
class Spread:
    """Descriptive statistics of one variable: a row of the paper's Table 1."""

    count: int
    mean: float
    sd: float
    min: float
    median: float
    max: float


@dataclass(frozen=True)
class Estimates(Spread):
    """Descriptive statistics and flag counts of one estimator: a column of the paper's Table 2."""

    flagged_positive: int
    flagged_negative: int

    @property
    def flagged(self) -> int:
        return self.flagged_positive + self.flagged_negative


@dataclass(frozen=True)
class Diagnostics:
    blocks: int  # connected components of the evaluator-item graph
    largest_block_share: float  # of the ratings
    both_ways_share: float  # treated ratings whose item also has control ratings
    overlap: float | None = None  # median of the `overlap` column
    held_out_r2: float | None = None  # leave-one-out R² of the ratings
    mixed_items: int = 0  # items with both values of the trait
    log_scale: bool = False  # tests are on logarithms, as variance grows with the mean; theta is not
    unclear_groups: int = 0  # evaluators whose rows name more than one value of `group_by`
    paired: bool = False  # evaluators rate items both with and without the trait, so the item is the stratum
    off_scale_evaluators: int = (
        0  # left out of the overall gap, since most of their ratings are far from the rest
    )


@dataclass(frozen=True)
class Market:
    """Evaluators who share items with each other and hardly any with the rest, and their own zero."""

    evaluators: int  # who can be tested
    example: str  # one of their ids
    zero: Zero
    shared_gap: Interval | None


@dataclass(frozen=True)
class UnusualEvaluator:
    """An evaluator who counts little in other evaluators' estimates."""

    evaluator: str
    reason: Literal["scale", "reversed", "noisy"]
    agreement: float | None
    noise_sd: float
    severity: float


@dataclass(frozen=True)
class Ring:
    """Near-duplicate accounts, which count about once in other evaluators' estimates."""

    size: int
    members: tuple[str, ...]  # the first few ids, starting with the value of `effects.ring`


@dataclass(frozen=True)
class RaterQuality:
    unusual_count: int = 0
    unusual: tuple[UnusualEvaluator, ...] = ()  # the most extreme few
    ring_count: int = 0
    rings: tuple[Ring, ...] = ()  # the largest few


@dataclass(frozen=True)
class Reading:
    """Results of preprocessing other than the counts of rows set aside."""

    scale: tuple[float, float] | None = None  # where ratings were set aside as far outside it
    outside_scale: dict[str, int] = field(default_factory=dict)  # the commonest such values, and their rows
    baseline: str | None = None  # with `each_level`: the level that the others are compared with
    skipped_columns: tuple[str, ...] = ()  # of a wide table: named like a summary, so not read as ratings
    error_ids: dict[str, int] = field(default_factory=dict)  # rows by spreadsheet error, read as a missing id
    possible_code: float | None = None  # the lowest rating, if it is 0 or -1 and so may mean "not rated"
    possible_code_count: int = 0  # usable ratings with that value
    possible_code_evaluators: dict[str, int] = field(default_factory=dict)  # those with the most of them


@dataclass(frozen=True)
class Summary(_Displayable):
    method: Literal["calibrated", "paper"]
    item_factors: Literal["als", "project"]
    rank: int
    penalty: float
    fdr: float
    min_effect: float
    trait_level: Literal["item", "pair"]
    zero: Zero
    rows_read: int
    rows_used: int
    set_aside: dict[str, int]  # by schema.SetAside
    evaluators: int
    statuses: dict[str, int]  # by schema.Status
    ratings_tested: int  # the ratings of tested evaluators
    variables: dict[str, Spread]  # "rating", "ratings per evaluator", "ratings per item"
    theta: Estimates | None  # None when only groups could be tested
    naive: Estimates | None
    diagnostics: Diagnostics
    shared_gap: Interval | None = None  # the overall gap; see results.overall_gap
    blocs: tuple[Bloc, ...] = ()  # both, when there is a second large one
    biased_share: Interval | None = None
    average_effect: Interval | None = None  # where zero does not come from the peers themselves
    groups: Estimates | None = None
    engine: Literal["spark", "driver"] = "spark"
    reading: Reading = field(default_factory=Reading)
    markets: tuple[Market, ...] = ()  # those with their own meta-regression, if there is more than one zero
    small_markets: int = 0  # each has its own zero too
    cost: Interval | None = None  # mean change that bias made to a treated rating
    mostly_taste: int = 0  # evaluators for whom that column of `effects` is true
    changed: int | None = None  # with `time`: evaluators whose `change_q_value` is at most `fdr`
    time_span: tuple[datetime, datetime] | None = None  # of the ratings used, without stray dates
    stray_dates: int | None = None  # ratings dated outside `time_span`; None in runs of earlier releases
    rating_sketch: str | None = None  # see stats.sketch
    alternative: Literal["two-sided", "less", "greater"] = "two-sided"
    trait_label: str | None = None
    margin: float | None = None  # the bias that counts as negligible, given or by default
    conclusions: dict[str, int] = field(default_factory=dict)  # tests by `effects.conclusion`
    typical_flagged_bias: float | None = None  # median |theta| of the flagged
    relative_effect: Interval | None = None  # 0/1 and rate outcomes: the overall effect over the control rate
    decisions_affected: Interval | None = None  # the same: positive outcomes that the treated gained or lost
    rater_quality: RaterQuality = field(default_factory=RaterQuality)
    # With several traits, each one's own summary. The estimates and counts of tests above then add them up,
    # and `zero`, `trait_level` and `diagnostics` are the first trait's.
    traits: dict[str, "Summary"] = field(default_factory=dict)

    @property
    def tested(self) -> int:
        return self.theta.count if self.theta else 0

    @property
    def flagged(self) -> int:
        return self.theta.flagged if self.theta else 0


@dataclass(frozen=True)
class Source:
    """The identity of an input table."""

    location: str  # a path, a catalog table, or "DataFrame"
    format: str
    version: int | None = None  # of a Delta table
    fingerprint: str | None = None  # of files: changes when they do


@dataclass(frozen=True)
class Run:
    """A row of the `runs` table."""

    run_id: str
    finished_at: datetime
    settings: dict[str, Any]
    versions: dict[str, str]  # "hcf-spark", "spark", and the numerical libraries
    inputs: dict[str, Source]  # "ratings", and "items" and "reference" if given
    summary: Summary
    seconds: dict[str, float] = field(default_factory=dict)  # by stage


@dataclass(frozen=True)
class Power:
    """Detection counts for one size of injected bias and one range of rating counts."""

    effect: float  # in rating units
    least_ratings: int
    most_ratings: int
    biased: int
    flagged: int


@dataclass(frozen=True)
class Check(_Displayable):
    """The audit's error rates on the user's ratings, with a simulated trait and injected bias."""

    finished_at: datetime
    trials: int
    tested: int  # these two are sums over the trials
    flagged: int
    false_flag_rate: Interval
    coverage: Interval
    power: Interval
    power_when_bias_follows_taste: Interval
    power_table: tuple[Power, ...]
    placebo_trials: int = 0  # audits of the unchanged ratings with a random trait
    placebo_flagged: int = 0  # their flags, all of which are false
    placebo_flagged_trials: int = 0  # those with any flag; a share `fdr` is expected at most
    placebo_gap: Interval | None = None  # the first one's overall gap
    placebo_coverage: Interval | None = (
        None  # share of random traits whose overall gap's interval contains zero
    )
