"""The rows of the paper's simulation tables: the design and the published metrics of each."""

from dataclasses import dataclass
from math import nan
from typing import NamedTuple

from hcf_spark.simulate.labour import Labour


class Metrics(NamedTuple):
    correlation: float
    bias: float
    relative_bias: float
    rmse: float
    mae: float = nan


@dataclass(frozen=True)
class Row:
    table: int
    title: str
    design: Labour
    paper: Metrics
    ols: Metrics
    rank: int = 8


ROWS = {
    "main": Row(
        4, "δ = 0.5", Labour(),
        paper=Metrics(0.95, -0.001, -0.03, 0.018), ols=Metrics(0.81, -0.003, -0.07, 0.036),
    ),
    "shift-0": Row(
        5, "δ = 0", Labour(shift=0.0), rank=10,
        paper=Metrics(0.963, -0.0025, -0.05, 0.017), ols=Metrics(0.997, -0.0006, -0.012, 0.004),
    ),
    "shift-0.3": Row(
        5, "δ = 0.3", Labour(shift=0.3),
        paper=Metrics(0.950, -0.0016, -0.032, 0.017), ols=Metrics(0.916, -0.0022, -0.044, 0.022),
    ),
    "shift-0.6": Row(
        5, "δ = 0.6", Labour(shift=0.6),
        paper=Metrics(0.939, -0.0013, -0.026, 0.020), ols=Metrics(0.764, -0.0039, -0.078, 0.042),
    ),
    "selection-1": Row(
        7, "case 1", Labour(selection=1),
        paper=Metrics(0.817, -0.0047, -0.09, 0.0236), ols=Metrics(0.773, -0.0057, -0.11, 0.0262),
    ),
    "selection-2": Row(
        7, "case 2", Labour(selection=2),
        paper=Metrics(0.801, -0.0064, -0.12, 0.0247), ols=Metrics(0.764, -0.0087, -0.17, 0.0270),
    ),
    "selection-3": Row(
        7, "case 3", Labour(selection=3),
        paper=Metrics(0.791, -0.0039, -0.08, 0.0250), ols=Metrics(0.703, -0.0076, -0.15, 0.0296),
    ),
    "clusters": Row(
        9, "separate clusters", Labour(separate_clusters=True),
        paper=Metrics(0.9272, 0.0004, 0.007, 0.0217, 0.0177),
        ols=Metrics(0.8310, 0.0055, 0.102, 0.0330, 0.0264),
    ),
}  # fmt: skip
