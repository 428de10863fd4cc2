"""Confidence intervals for the odds ratio of 2 x 2 tables."""

from collections.abc import Iterator
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from rarefit._kernels.tables import odds
from rarefit._kernels.tables.matching import matching_limits
from rarefit._messages import check_choice
from rarefit._types import Counts, Floats
from rarefit._version import Versioned
from rarefit.common.chi_square import read_level
from rarefit.common.report import Unpacks
from rarefit.tables import estimates
from rarefit.tables.batches import PerTable, Workers, map_tables, per_table

ALTERNATIVES = ("two-sided", "less", "greater")


@dataclass(frozen=True, slots=True, eq=False)
class OddsRatioInterval(Versioned, Unpacks[PerTable]):
    """Confidence limits for an odds ratio. Unpacks as ``(low, high)``.

    Attributes
    ----------
    low, high : float or ndarray
    method : str
        How the limits were made.
    has_gap : bool or ndarray
        Whether the test rejects some value between them, so that they are the hull of the confidence set.
    """

    low: PerTable
    high: PerTable
    method: str
    has_gap: PerTable = False

    def __iter__(self) -> Iterator[PerTable]:
        return iter((self.low, self.high))


def tail_probabilities(confidence_level: float, alternative: str) -> tuple[float, float]:
    """What the lower and the upper limit each leave out."""
    check_choice(alternative, "alternative", ALTERNATIVES)
    alpha = 1 - max(read_level(confidence_level), 1e-15)
    return {"two-sided": (alpha / 2, alpha / 2), "less": (0.0, alpha), "greater": (alpha, 0.0)}[alternative]


def tail_interval(
    counts: Counts, kind: str, confidence_level: float, alternative: str, midp: bool, workers: Workers
) -> OddsRatioInterval:
    """Limits that each invert a one-sided test."""

    def limit(upper: bool, tail: float) -> Floats:
        unbounded = np.inf if upper else 0.0
        if tail == 0:
            return np.full(counts.shape[:-2], unbounded)
        if kind == "conditional":
            return map_tables(odds.limits, counts, workers, upper, tail, 0.5 if midp else 1.0)
        ratio, z = estimates.cross_product_ratio(counts), NormalDist().inv_cdf(tail) * (-1 if upper else 1)
        if kind == "sample":
            return np.asarray(ratio * np.exp(z * estimates.log_standard_error(counts)))
        return np.where(np.isnan(ratio), unbounded, map_tables(estimates.firth_limit, counts, 1, z))

    lower_tail, upper_tail = tail_probabilities(confidence_level, alternative)
    sides = "central" if alternative == "two-sided" else "one-sided"
    method = {
        "conditional": f"{'mid-p' if midp else 'exact'} conditional, {sides}",
        "sample": "Woolf's large-sample interval",
        "firth": "profile penalized likelihood",
    }[kind]
    return OddsRatioInterval(per_table(limit(False, lower_tail)), per_table(limit(True, upper_tail)), method)


def matching_interval(
    counts: Counts, rule: str, confidence_level: float, midp: bool, workers: Workers
) -> OddsRatioInterval:
    """The hull of the odds ratios that a two-sided test does not reject."""
    alpha = 1 - read_level(confidence_level)
    found = map_tables(matching_limits, counts, workers, alpha, 0.5 if midp else 1.0, rule == "blaker")
    method = f"{'mid-p' if midp else 'exact'} conditional, inverting the same two-sided test"
    return OddsRatioInterval(per_table(found[0]), per_table(found[1]), method, per_table(found[2] > 0))
