"""Summaries of batches. They merge exactly, so no result depends on batch boundaries or on row order."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from fractions import Fraction
from math import ldexp, sqrt
from typing import Any

import numpy as np

MAX_DISTINCT_VALUES = 100_000
_LIMB_BITS = 18  # products of two limbs can be summed over 2**27 rows in 64 bits


@dataclass
class Statistics:
    """Sums, minima, maxima and bounded sets, by key. A tuple key `(*prefix, member)` belongs to a group."""

    sums: dict[Any, Any] = field(default_factory=dict)
    minima: dict[Any, Any] = field(default_factory=dict)
    maxima: dict[Any, Any] = field(default_factory=dict)
    sets: dict[Any, set[Any]] = field(default_factory=dict)  # the smallest MAX_DISTINCT_VALUES of each

    def __add__(self, other: "Statistics") -> "Statistics":
        return Statistics(
            _merge(self.sums, other.sums, operator.add),
            _merge(self.minima, other.minima, min),
            _merge(self.maxima, other.maxima, max),
            _merge(self.sets, other.sets, lambda a, b: set(sorted(a | b)[:MAX_DISTINCT_VALUES])),
        )

    def add_moments(self, name: str, values: np.ndarray) -> None:
        """Record the count, sum and sum of squares of the finite `values`, as exact fractions."""
        fractions, exponents = np.frexp(values[np.isfinite(values)])
        order = np.argsort(exponents.astype(np.int16), kind="stable")
        mantissas = np.ldexp(fractions[order], 53).astype(np.int64)
        distinct_exponents, starts = np.unique(exponents[order], return_index=True)
        total = square_total = Fraction(0)
        for exponent, group in zip(distinct_exponents.tolist(), np.split(mantissas, starts)[1:], strict=True):
            limbs = [group % 2**_LIMB_BITS, (group >> _LIMB_BITS) % 2**_LIMB_BITS, group >> 2 * _LIMB_BITS]
            unit = Fraction(2) ** (exponent - 53)
            total += unit * sum(int(limb.sum()) << i * _LIMB_BITS for i, limb in enumerate(limbs))
            square_total += unit**2 * sum(
                int(left @ right) << (i + j) * _LIMB_BITS
                for i, left in enumerate(limbs)
                for j, right in enumerate(limbs)
            )
        self.sums |= {(name, "count"): len(mantissas), (name, "sum"): total, (name, "squares"): square_total}

    def compute_mean_and_sd(self, name: str) -> tuple[float, float]:
        count = max(self.sums[name, "count"], 1)
        mean = self.sums[name, "sum"] / count
        variance = self.sums[name, "squares"] / count - mean**2
        # The variance can overflow a float where its square root does not.
        exponent = (variance.numerator.bit_length() - variance.denominator.bit_length()) // 2
        return float(mean), ldexp(sqrt(variance / Fraction(4) ** exponent), exponent)


def get_group(values: dict[Any, Any], *prefix: Any) -> dict[Any, Any]:
    """Return the entries whose key is `(*prefix, member)`, by member in ascending order."""
    members = ((key[-1], value) for key, value in values.items() if key[:-1] == prefix)
    return dict(sorted(members))


def _merge(left: dict[Any, Any], right: dict[Any, Any], combine: Callable[[Any, Any], Any]) -> dict[Any, Any]:
    return left | {key: combine(left[key], value) if key in left else value for key, value in right.items()}
