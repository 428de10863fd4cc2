"""From the tails of each variant's score to its p-value, and to a value that is uniform under the null."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from rarefit._messages import check_choice
from rarefit._types import Floats

_LOG_2 = math.log(2)
_GOLDEN = (math.sqrt(5) - 1) / 2  # Its multiples fill the unit interval more evenly than any other number's.
_LOG_HIT, _HIT_CHI_SQUARE = math.log(1e-6), 23.93  # In the inflation factor, no association counts as stronger.


@dataclass(frozen=True)
class Rule:
    """Which two-sided p-value a scan reports."""

    two_sided: str
    midp: bool

    def __post_init__(self) -> None:
        check_choice(self.two_sided, "two_sided", ("distance", "central"))

    @np.errstate(invalid="ignore", divide="ignore", under="ignore")
    def columns(self, row: Mapping[str, Floats]) -> dict[str, Floats]:
        """The attributes of a Scan, from the kernel's columns."""
        side = "side_" * (self.two_sided == "central")
        at_least, beyond = row[f"{side}at_least"], row[f"{side}beyond"]
        if self.midp:
            at_least = beyond = np.logaddexp(at_least, beyond) - _LOG_2
        if side:
            at_least = np.minimum(_LOG_2 + np.minimum(at_least, np.log(-np.expm1(np.minimum(beyond, 0)))), 0)
        return {
            "logpvalue": at_least,
            "log_chance_as_far": row["at_least"],
            "log_chance_farther": row["beyond"],
            "least_logpvalue": np.minimum(row["least_logpvalue"], row["at_least"]),
        }


@np.errstate(under="ignore")
def spread_logpvalues(as_far: Floats, farther: Floats) -> Floats:
    """The logarithms, in order, of a point between each tested variant's two chances.

    A point drawn at random would be uniform under the null. Here variants with like chances take evenly spread
    positions instead, so that there is no seed and less noise, and the strongest variant has its mid-p.
    """
    order = np.lexsort((farther, as_far))[: np.count_nonzero(~np.isnan(as_far))]
    position = (0.5 + _GOLDEN * np.arange(len(order))) % 1
    return np.sort(np.logaddexp(as_far[order] + np.log(position), farther[order] + np.log1p(-position)))


def inflation(score: Floats, variance: Floats, as_far: Floats) -> float:
    """The mean of the score's chi-squares, which is 1 under any null, whereas their median depends on the counts.

    Each is weighted by its precision: that of a rare variant has a variance of about 2 + 1 / ``variance``.
    """
    tested = variance > 0
    score, variance, as_far = score[tested], variance[tested], as_far[tested]
    chi_squares = np.where(as_far < _LOG_HIT, _HIT_CHI_SQUARE, score**2 / variance)
    return float(np.average(chi_squares, weights=variance / (1 + 2 * variance))) if tested.any() else math.nan
